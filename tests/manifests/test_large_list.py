import json
import os

import pytest

from kubedevice.cel import check_selector
from kubedevice.manifests import files, large_list
from kubedevice.manifests.findings import describe
from kubedevice.manifests.loader import read_manifests
from kubedevice.manifests.selection import read_inputs
from kubedevice.manifests.sources import as_written
from kubedevice.model.problems import InputError


def pod(number, **spec):
    meta = {"name": f"pod-{number}", "resourceVersion": "1", "managedFields": [{"fieldsV1": {'k:{"a":"["}': {}}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": {"containers": [{"name": "a"}], **spec}}


def nested(depth):
    return {"a": nested(depth - 1)} if depth else "\n"


def listing(*odd, **style):
    items = [*map(pod, range(20)), *odd, *map(pod, range(20, 30))]
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List", "metadata": {}}, **style).encode()


def managing(fields):
    return pod(99) | {"metadata": {"name": "a", "managedFields": [{"fieldsV1": fields}]}}


MISTAKES = (pod(98, nodeName="Not valid"), pod(97, newer=1), 1, None, {"kind": "Pod"}, pod(3, priority=1))
INNER_LIST = {"apiVersion": "v1", "kind": "List", "items": [*map(pod, range(40, 60)), pod(60, nodeName="_")]}
IN_PIECES = {
    "compact": listing(*MISTAKES, separators=(",", ":")),
    "indented": listing(*MISTAKES, indent=4),
    "from Windows": b"\xef\xbb\xbf" + listing(*MISTAKES, indent=2).replace(b"\n", b"\r\n"),
    "a List in the List": listing(INNER_LIST, indent=1),
    "another kind": listing({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "é" * 3000}}, ensure_ascii=False),
    "as deep as may be": listing(pod(99, dnsConfig=nested(96)), managing(nested(94))),
}
AS_A_WHOLE = {
    "missing comma": listing(indent=1).replace(b'"pod-25",', b'"pod-25"'),
    "comma at the end": listing(indent=1).replace(b'}\n ],\n "kind"', b'},\n ],\n "kind"'),
    "cut short": listing(indent=1)[:-900],
    "two Lists": listing(indent=1) + b"\n" + listing(pod(99), indent=1),
    "items twice": listing()[:-1] + b', "items": []}',
    "invalid bytes": listing(indent=1).replace(b"pod-25", b"pod-\xff"),
    "line ends of an old Mac": listing(*MISTAKES, indent=1).replace(b"\n  ", b"\r  "),
    "UTF-16": listing().decode().encode("utf-16"),
    "a deep spec": listing(pod(99, dnsConfig=nested(97)), indent=1),
    "a deep status": listing(pod(99) | {"status": nested(98)}, indent=1),
    "deep managed fields": listing(managing(nested(95)), indent=1),
    "deeper than the stack": listing(7).replace(b" 7,", b"[" * 10**5 + b"]" * 10**5 + b","),
}


@pytest.fixture(params=["in memory", "on disk"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(large_list, "PIECE_BYTES", 500)
    if request.param == "on disk":
        monkeypatch.setattr(files, "_MOST_BUFFERED_BYTES", 500)
    return tmp_path / "in.json"


def outcome(manifests):
    written = [(each.object, raw) for each, raw in as_written(manifests.items)]
    return written, describe(manifests.findings), list(manifests.object_counts.values())


@pytest.mark.parametrize("case", IN_PIECES | AS_A_WHOLE)
def test_it_reads_as_its_whole_text_does(path, case):
    path.write_bytes(content := (IN_PIECES | AS_A_WHOLE)[case])
    found = read_manifests(read_inputs([path]), check_selector)
    assert outcome(found) == outcome(read_manifests([files.decode_file(str(path), content)], check_selector))
    assert [bool(each.large_list) for each in found.object_counts] == [case in IN_PIECES]


def test_a_file_that_is_changed_meanwhile_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(large_list, "PIECE_BYTES", 500)
    monkeypatch.setattr(files, "_MOST_BUFFERED_BYTES", 500)
    (path := tmp_path / "in.json").write_bytes(listing())
    opened = list(read_inputs([path]))
    os.truncate(path, 2000)
    with pytest.raises(InputError, match=r"in\.json: it was changed while it was being read"):
        read_manifests(opened, check_selector)
