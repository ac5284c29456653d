"""Prometheus metrics, collected from a daemon's own state at each scrape."""

from collections.abc import Iterable, Mapping

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Metric
from prometheus_client.utils import floatToGoString

from kubedevice.system.telemetry.histogram import Durations
from kubedevice.system.telemetry.probe_server import Page


def gauge(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, help, labels=[label]), values)


def counter(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    """`name` gets the suffix `_total`."""
    return _filled(CounterMetricFamily(name, help, labels=[label]), values)


def labelled_gauge(name: str, help: str, samples: Iterable[tuple[Mapping[str, str], float]]) -> Metric:
    """To Prometheus an empty label is an absent one, and a repeated series an error."""
    series = {
        frozenset((key, _as_utf8(text)) for key, text in labels.items() if text): value for labels, value in samples
    }
    metric = GaugeMetricFamily(name, help)
    for labels, value in series.items():
        metric.add_sample(name, dict(labels), value)
    return metric


def histogram(name: str, help: str, label: str, values: Mapping[str, Durations]) -> Metric:
    metric = HistogramMetricFamily(name, help, labels=[label])
    for key, each in values.items():
        buckets = [(floatToGoString(bound), count) for bound, count in each.buckets()]  # type: ignore[no-untyped-call]
        metric.add_metric([_as_utf8(key)], buckets, each.seconds)
    return metric


def metrics_page(metrics: Iterable[Metric]) -> Page:
    """With the process's memory, CPU time and open files, on Linux."""
    return Page(generate_latest(_Scrape(metrics)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Scrape:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return [*self._metrics, *PROCESS_COLLECTOR.collect()]


def _filled(metric: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]) -> Metric:
    for key, value in values.items():
        metric.add_metric([_as_utf8(key)], value)
    return metric


def _as_utf8(text: str) -> str:
    """A name that came from a file's may hold bytes that are not text, and would spoil the whole page."""
    return text.encode(errors="replace").decode()
