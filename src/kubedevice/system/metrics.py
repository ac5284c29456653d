"""Prometheus metrics, read from a daemon's own state at each scrape. Import this at the first one: it is not light."""

from collections.abc import Iterable, Mapping

from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from kubedevice.system.durations import Durations
from kubedevice.system.endpoint import Page

__all__ = ["Metric", "counter", "gauge", "histogram", "metrics_page"]


def gauge(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, help, labels=[label]), values)


def counter(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(CounterMetricFamily(name, help, labels=[label]), values)


def histogram(name: str, help: str, label: str, values: Mapping[str, Durations]) -> Metric:
    family = HistogramMetricFamily(name, help, labels=[label])
    for key, each in values.items():
        family.add_metric([key], [(floatToGoString(bound), count) for bound, count in each.buckets()], each.seconds)  # type: ignore[no-untyped-call]
    return family


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]) -> Metric:
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _Scrape(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return [*self._metrics, *PROCESS_COLLECTOR.collect()]


def metrics_page(metrics: Iterable[Metric]) -> Page:
    """With the process's memory, CPU time and open files."""
    return Page(generate_latest(_Scrape(metrics)), media_type="text/plain; version=0.0.4; charset=utf-8")
