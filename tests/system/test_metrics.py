import pytest
from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.parser import text_string_to_metric_families

from kubedevice.system.durations import Durations
from kubedevice.system.metrics import counter, gauge, histogram, metrics_page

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


def test_the_process_is_described_as_prometheus_own_library_would():
    ours = parsed()
    for theirs in PROCESS_COLLECTOR.collect():
        tolerance = {"abs": 2} if theirs.name.endswith(("seconds", "fds")) else {"rel": 0.2}
        assert ours[theirs.name].type == theirs.type
        assert ours[theirs.name].samples[0].value == pytest.approx(theirs.samples[0].value, **tolerance)
