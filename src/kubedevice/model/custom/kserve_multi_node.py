"""How KServe spreads the GPUs of a predictor with a `workerSpec` over a head and its workers."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Container
from kubedevice.model.quantity import Quantity

GPU_TYPES = "serving.kserve.io/gpu-resource-types"
_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi")


class Layout(NamedTuple):
    head_gpus: int
    workers: int
    worker_gpus: int


def layout(head: Container, worker: Container, pipeline: int, tensor: int, backend: str) -> Layout | None:
    """None if the GPUs that the head and the workers request add up to too few. Limits play no part."""
    if backend == "mp":
        return Layout(tensor, pipeline - 1, tensor)
    total, on_head, on_worker = pipeline * tensor, _requested(head), _requested(worker)
    if on_worker <= 0:
        on_head = on_head or 1
        return Layout(on_head, max(0, total - on_head), 1)
    workers = (total - 1) // on_worker
    if not workers or on_head >= total:
        return Layout(total, 0, 0)
    rest = total - workers * on_worker
    return None if 0 < on_head < rest else Layout(on_head or rest, workers, on_worker)


def _requested(container: Container) -> int:
    requests = container.resources.requests
    return next((int(requests[name]) for name in _GPUS if name in requests), 0)


def _kinds(annotations: Mapping[str, str]) -> tuple[str, ...]:
    return *_GPUS, *re.findall(r'"([^"]+)"', annotations.get(GPU_TYPES, ""))


def unknown_resources(container: Container, annotations: Mapping[str, str]) -> list[str]:
    """Those that KServe takes for GPUs of a kind that it does not know, and so refuses."""
    known = {"cpu", "memory", "storage", "ephemeral-storage", *_kinds(annotations)}
    return sorted((container.resources.limits | container.resources.requests).keys() - known)


def with_gpus(container: Container, count: int, annotations: Mapping[str, str]) -> Container:
    """The container with that many of the kind of GPU that it names, or else of NVIDIA's."""
    own, amount = container.resources, Quantity.parse(count)
    named = {name for each in (own.limits, own.requests) for name in each if each[name].nanos}
    gpus = {next((each for each in _kinds(annotations) if each in named), _GPUS[0]): amount}
    return replace(container, resources=replace(own, limits=own.limits | gpus, requests=own.requests | gpus))
