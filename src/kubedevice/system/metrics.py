"""Prometheus' text format, written from a daemon's own state at each scrape."""

import math
import os
import resource
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kubedevice.system.durations import Durations
from kubedevice.system.endpoint import Page

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class Metric(NamedTuple):
    name: str
    kind: str
    help: str
    samples: list[tuple[str, float]]
    """What follows the name, and the value."""


def gauge(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    return Metric(name, "gauge", help, [(_labels({label: key}), value) for key, value in values.items()])


def labelled_gauge(name: str, help: str, samples: Iterable[tuple[Mapping[str, str], float]]) -> Metric:
    """To Prometheus an empty label is an absent one, and a repeated series an error."""
    series = {_labels({key: text for key, text in labels.items() if text}): value for labels, value in samples}
    return Metric(name, "gauge", help, list(series.items()))


def counter(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    return gauge(f"{name}_total", help, label, values)._replace(kind="counter")


def histogram(name: str, help: str, label: str, values: Mapping[str, Durations]) -> Metric:
    samples: list[tuple[str, float]] = []
    for key, each in values.items():
        own = {label: key}
        samples += (("_bucket" + _labels({"le": _number(bound), **own}), count) for bound, count in each.buckets())
        samples += ("_count" + _labels(own), each.count), ("_sum" + _labels(own), each.seconds)
    return Metric(name, "histogram", help, samples)


def metrics_page(metrics: Iterable[Metric]) -> Page:
    """With the process's memory, CPU time and open files."""
    lines = []
    for name, kind, help, samples in (*metrics, *_process_metrics()):
        lines += [f"# HELP {name} {help}\n", f"# TYPE {name} {kind}\n"]
        lines += (f"{name}{rest} {_number(value)}\n" for rest, value in samples)
    return Page("".join(lines).encode(errors="replace"), media_type="text/plain; version=0.0.4; charset=utf-8")


def _labels(labels: Mapping[str, str]) -> str:
    return "{" + ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items()) + "}"


def _number(value: float) -> str:
    return "+Inf" if value == math.inf else repr(float(value))


def _process_metrics() -> Iterator[Metric]:
    """Under the names that Prometheus' own libraries give them."""

    def single(name: str, help: str, value: float, kind: str = "gauge") -> Metric:
        return Metric(f"process_{name}", kind, help, [("", value)])

    yield single("cpu_seconds_total", "CPU time used.", time.process_time(), "counter")
    yield single("max_fds", "The limit on open files.", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    with suppress(OSError):  # only Linux has these
        ticks, size, pages = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19:22])
        booted = int(Path("/proc/stat").read_bytes().partition(b"\nbtime ")[2].split(maxsplit=1)[0])
        yield single("start_time_seconds", "The start, in Unix time.", booted + ticks / os.sysconf("SC_CLK_TCK"))
        yield single("virtual_memory_bytes", "Virtual memory.", size)
        yield single("resident_memory_bytes", "Resident memory.", pages * resource.getpagesize())
        yield single("open_fds", "Open files.", len(os.listdir("/proc/self/fd")))
