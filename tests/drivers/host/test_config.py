import json
import re

import pytest

from kubedevice.drivers.host.config import Config, Entry, Group, PathMatch, read_host_config
from kubedevice.model.problems import InputError

CLEAN = (
    "devices:\n- name: zero\n  groups:\n  - count: 3\n    paths:\n    - path: /dev/zero\n      mountPath: /dev/mine\n"
)
ZERO = Config("devic.es", (Entry("zero", (Group(paths=(PathMatch("/dev/zero", "/dev/mine"),), count=3),)),))
GROUP = "devices:\n- name: it\n  groups:\n  - "


def load(tmp_path, content):
    (tmp_path / "host.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_host_config(tmp_path / "host.yaml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff---\n{CLEAN}---\n",
        CLEAN.replace("devices", "Device").replace("mountPath", "MOUNTPATH"),
        CLEAN.replace("zero\n", "zero '\n").replace("name: ", "name: ' ").replace("path: ", "path: ' "),
        CLEAN + "      limit: 0\n      type: Device\n      permissions:\n      comment: mine\nowner: me\n",
        json.dumps(
            {
                "devices": [
                    {
                        "name": "zero",
                        "groups": [{"count": 3.0, "paths": [{"path": "/dev/zero", "mountPath": "/dev/mine"}]}],
                    }
                ]
            }
        ),
    ],
)
def test_spellings_of_one_config(tmp_path, content):
    assert load(tmp_path, content) == ZERO


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "host.yaml: devices: needs at least one entry"),
        ("- name: it", "host.yaml:1: expected a mapping"),
        ("devices:\n  name: it", "host.yaml:1: devices: expected a list"),
        ("devices:\n\t- name: it", "host.yaml:2: invalid YAML"),
        (CLEAN + "domain: Example.com", 'host.yaml:8: domain: "Example.com" must be lower-case'),
        (CLEAN + "---\n" + CLEAN, "host.yaml:9: only the first document"),
        (CLEAN + CLEAN.partition("\n")[2], 'host.yaml:8: devices[1].name: "zero" is the name of an earlier entry'),
        (CLEAN.replace("name: zero", "name: My_Zero"), 'host.yaml:2: devices[0].name: "My_Zero" must be'),
        ("devices:\n- groups: []", "host.yaml:2: devices[0].name: is required"),
        ("devices:\n- name: it", "host.yaml:2: devices[0].groups: needs at least one group"),
        (CLEAN.replace("3", "-1"), "host.yaml:4: devices[0].groups[0].count: expected a whole number"),
        (CLEAN.replace("3", "many"), "host.yaml:4: devices[0].groups[0].count: expected a whole number"),
        (CLEAN.replace("3", "10001"), "count: 10001 is more than the limit of 10000"),
        (
            CLEAN.replace("mountPath", "mountPth"),
            "host.yaml:7: devices[0].groups[0].paths[0].mountPth: unknown key; did",
        ),
        (CLEAN.replace("/dev/mine", "mine"), 'host.yaml:7: devices[0].groups[0].paths[0].mountPath: "mine" must be an'),
        (CLEAN.replace("/dev/zero", "/dev/[z"), "host.yaml:6: devices[0].groups[0].paths[0].path: "),
        (CLEAN.encode().replace(b"/dev/zero", b"/dev/z\xe9ro"), "path: holds bytes that are not UTF-8"),
        (CLEAN + "      type: device", 'host.yaml:8: devices[0].groups[0].paths[0].type: "device" must be Device or'),
        (CLEAN + "      permissions: rx", "permissions: "),
        (CLEAN + "      optional: maybe", "optional: expected true or false"),
        (CLEAN + "    separate: true", "host.yaml:8: devices[0].groups[0].separate: applies only to a usb group"),
        (CLEAN + "    usb: [{vendor: '1', product: '2'}]", "usb: cannot be in one group with paths"),
        (GROUP + "count: 2", "host.yaml:4: devices[0].groups[0]: needs paths, usb or pci"),
        (GROUP + "paths: [/dev/zero]", "write `path: /dev/zero`"),
        (GROUP + "usb: [{vendor: 1a86}]", "usb[0].product: is required"),
        (GROUP + "usb: [{vendor: 1a86, product: xyz}]", 'product: "xyz" must be at most 4 hex digits'),
        (GROUP + "usb: [{vendor: 1a86, product: 1e10}]", "product: must be four hex digits, in quotes"),
        (GROUP + "usb: [{vendor: 1a86, product: ea60, serial: 0001}]", "serial: expected a string, got 1; put it in"),
        (GROUP + "pci: [{}]", "pci[0]: needs at least one of"),
        (GROUP + "pci: [{vendor: 8086}]", "vendor: expected hex digits in quotes"),
        (GROUP + "pci: [{class: '030'}]", "must be two, four or six hex digits"),
        (GROUP + "pci: [{address: '3b'}]", "must be of the form 0000:3b:00.0"),
        pytest.param("#" * (2 << 20), "larger than the limit of 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_named_by_file_line_and_key(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, content)
