import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kubedevice.system.telemetry.histogram import Durations
from kubedevice.system.telemetry.metrics import counter, gauge, histogram, labelled_gauge, metrics_page

ODD = 'a"b\\n\nc'


def parsed(*metrics):
    return {each.name: each for each in text_string_to_metric_families(metrics_page(metrics).body.decode())}


def test_prometheus_own_parser_reads_each_kind():
    (durations := Durations()).record(2)
    found = parsed(
        gauge("g", "G.", "key", {ODD: True}),
        counter("c", "C.", "key", {"x": 3}),
        histogram("h", "H.", "key", {"x": durations}),
    )
    assert [found[name].type for name in "gch"] == ["gauge", "counter", "histogram"]
    samples = [each[:3] for name in "gch" for each in found[name].samples]
    assert samples[:2] == [("g", {"key": ODD}, 1), ("c_total", {"key": "x"}, 3)]
    assert ("h_bucket", {"key": "x", "le": "1.0"}, 0) in samples
    last = ("h_bucket", {"key": "x", "le": "+Inf"}, 1), ("h_count", {"key": "x"}, 1), ("h_sum", {"key": "x"}, 2)
    assert tuple(samples[-3:]) == last


def test_a_label_that_is_empty_repeated_or_not_text_does_not_spoil_the_page():
    samples = [({"a": "x", "b": ""}, 1), ({"a": "x"}, 2), ({"a": "caf\udce9"}, 3)]
    found = parsed(labelled_gauge("g", "G.", samples))["g"].samples
    assert [(each.labels, each.value) for each in found] == [({"a": "x"}, 2), ({"a": "caf?"}, 3)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_process_is_described():
    names = "cpu_seconds", "max_fds", "open_fds", "start_time_seconds", "virtual_memory_bytes", "resident_memory_bytes"
    assert set(parsed()) == {f"process_{each}" for each in names}
