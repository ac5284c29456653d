"""The simulated container runtime: what each container would start with, and which pods run.

It remembers those on disk, as a real runtime does while the kubelet is away.
"""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple, TypeVar

import msgspec

from kubedevice.cdi.merge import Injection, check_host, merge
from kubedevice.cdi.resolver import Resolver
from kubedevice.cdi.spec import CdiError, ContainerEdits, DeviceNode, Hook, IntelRdt, Mount, NetDevice
from kubedevice.kubelet.state_file import store
from kubedevice.model.core import Container, Pod
from kubedevice.model.device_metadata import DIRECTORY, known_objects
from kubedevice.model.meta import Json
from kubedevice.sdk.state.nri_guard import is_guard
from kubedevice.system.clock import timestamp
from kubedevice.system.files import remove
from kubedevice.wire.device_plugin import Allocated, MountSpec, NodeSpec
from kubedevice.wire.values import ResponseDevice

log = logging.getLogger(__name__)

T = TypeVar("T")

_CDI_ANNOTATION = "cdi.k8s.io/"


class PluginEdits(NamedTuple):
    injection: Injection
    annotations: dict[str, str]
    cdi_ids: list[str]
    warnings: list[str]


def plugin_edits(answers: Mapping[str, Allocated]) -> PluginEdits:
    """Combines the device plugins' answers for one container, which are by resource. Raises CdiError.

    Of two that set one thing the first wins, unlike in CDI.
    """
    warnings: list[str] = []

    def first_wins(what: str, entries: list[tuple[str, T]]) -> dict[str, T]:
        kept: dict[str, T] = {}
        for key, value in entries:
            if kept.setdefault(key, value) != value:
                warnings.append(f"device plugins set the {what} {key} twice, and the first value stays")
        return kept

    given = answers.values()
    env = first_wins("variable", [entry for each in given for entry in sorted(each.env.items())])
    annotations = first_wins("annotation", [entry for each in given for entry in sorted(each.annotations.items())])
    nodes = first_wins("device node", [(node.path, node) for each in given for node in each.nodes])
    mounts = first_wins("mount", [(mount.path, mount) for each in given for mount in each.mounts])
    warnings += [
        f"{each.host_path}, the source of the mount {each.path}, cannot be found: containerd mounts an empty directory"
        for each in mounts.values()
        if not os.path.exists(each.host_path)
    ]
    edits = ContainerEdits(
        env=tuple(f"{name}={value}" for name, value in env.items()),
        device_nodes=tuple(node for each in nodes.values() for node in _device_nodes(each)),
        mounts=tuple(map(_mount, mounts.values())),
    )
    annotated = (each for key, ids in annotations.items() if key.startswith(_CDI_ANNOTATION) for each in ids.split(","))
    cdi_ids = [*(cdi_id for each in given for cdi_id in each.cdi_ids), *annotated]
    return PluginEdits(merge([("", edits)]), annotations, cdi_ids, warnings)


def _mount(spec: MountSpec) -> Mount:
    return Mount(spec.host_path, spec.path, ("rbind", "rprivate", "ro" if spec.read_only else "rw"), "bind")


def _device_nodes(spec: NodeSpec) -> Iterator[DeviceNode]:
    """Here, unlike in CDI, a runtime follows a link, and takes a directory for all the device nodes in it."""
    if not spec.host_path or "\0" in spec.host_path:
        raise CdiError(f"the device node {spec.path} has the host path {spec.host_path!r}, which is not a path")
    source = Path(os.path.realpath(spec.host_path))
    if not os.path.isdir(source):
        yield DeviceNode(spec.path, str(source), permissions=spec.permissions)
        return
    for each in sorted(source.rglob("*")):
        if not each.is_symlink() and (each.is_char_device() or each.is_block_device()):
            yield DeviceNode(str(spec.path / each.relative_to(source)), str(each), permissions=spec.permissions)


DevicesByClaim = Mapping[str, Sequence[ResponseDevice]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerStart:
    """What one container starts with.

    In `env`, the container's literal variables replace those of device plugins, and those of CDI replace both.
    """

    name: str
    init: bool
    cdi_devices: tuple[str, ...]
    env: dict[str, str]
    device_nodes: tuple[DeviceNode, ...]
    mounts: tuple[Mount, ...]
    hooks: tuple[Hook, ...]
    additional_gids: tuple[int, ...]
    net_devices: tuple[NetDevice, ...]
    intel_rdt: IntelRdt | None
    annotations: dict[str, str] = field(default_factory=dict)
    """From device plugins, for the runtime."""
    device_metadata: dict[str, Json] = field(default_factory=dict)
    """What it finds in its device metadata files as it starts, by path."""
    cpus: str = ""
    memory_nodes: str = ""
    """Both are lists such as `0-3,8`, and empty unless an NRI plugin has set them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PodStart:
    """One attempt to start a pod. With an `error` there are no containers; otherwise init containers come first."""

    error: str = ""
    warnings: tuple[str, ...] = ()
    containers: tuple[ContainerStart, ...] = ()


class ClaimUse(NamedTuple):
    """A container's use of a claim: of one `request`, or of all if that is empty. Its status calls it `label`."""

    claim_name: str
    request: str
    label: str

    def includes(self, device: ResponseDevice) -> bool:
        return not self.request or not device.requests or self.request in device.requests


class ContainerSpec(NamedTuple):
    """A container that is about to be created, with the part of it that comes from CDI."""

    start: ContainerStart
    cdi: Injection
    ends_at_once: bool = False
    warnings: Sequence[str] = ()

    def checked(self, replacements: Sequence[Mount] = ()) -> ContainerStart:
        """What it starts with once NRI plugins have set these mounts. Raises CdiError if the host lacks a part."""
        check_host(replace(self.cdi, mounts=_by_depth(*self.cdi.mounts, *replacements)))
        mounts = tuple(each for each in _by_depth(*self.start.mounts, *replacements) if not is_guard(each))
        metadata = read_device_metadata({each.container_path: each.host_path for each in mounts})
        return replace(self.start, mounts=mounts, device_metadata=metadata)


def _by_depth(*mounts: Mount) -> tuple[Mount, ...]:
    """Of two with one path the later stays."""
    distinct = {each.container_path: each for each in mounts}.values()
    return tuple(sorted(distinct, key=lambda mount: len(PurePosixPath(mount.container_path).parts)))


def container_spec(
    pod: Pod, container: Container, devices: DevicesByClaim, resolver: Resolver, answers: Mapping[str, Allocated]
) -> ContainerSpec:
    """Works out what a container starts with. `answers` are device plugins', by resource. Raises CdiError."""
    plugins, init = plugin_edits(answers), container in pod.spec.init_containers
    ids = tuple(dict.fromkeys([*cdi_ids(pod, container, devices), *plugins.cdi_ids]))
    direct, cdi = plugins.injection, resolver.resolve(ids)
    start = ContainerStart(
        name=container.name,
        init=init,
        cdi_devices=ids,
        env=direct.env | {each.name: each.value for each in container.env if each.value_from is None} | cdi.env,
        device_nodes=tuple({each.path: each for each in (*direct.device_nodes, *cdi.device_nodes)}.values()),
        mounts=_by_depth(*direct.mounts, *cdi.mounts),
        hooks=cdi.hooks,
        additional_gids=cdi.additional_gids,
        net_devices=cdi.net_devices,
        intel_rdt=cdi.intel_rdt,
        annotations=plugins.annotations,
    )
    return ContainerSpec(start, cdi, init and not container.is_sidecar, [*plugins.warnings, *map(str, cdi.conflicts)])


def cdi_ids(pod: Pod, container: Container, devices: DevicesByClaim) -> tuple[str, ...]:
    ids = (
        each
        for use in claims_used(pod, container)
        for device in filter(use.includes, devices.get(use.claim_name, ()))
        for each in device.cdi_ids
    )
    return tuple(dict.fromkeys(ids))


def claims_used(pod: Pod, container: Container) -> Iterator[ClaimUse]:
    """The claims that a container uses, in the order of the pod's."""
    for entry in pod.spec.resource_claims:
        for used in container.resources.claims:
            if used.name == entry.name:
                label = f"claim:{used.name}/{used.request}" if used.request else f"claim:{used.name}"
                yield ClaimUse(pod.claim_name(entry) or "", used.request, label)
    if extended := pod.status.extended_resource_claim_status:
        for mapping in extended.request_mappings:
            if mapping.container_name == container.name:
                yield ClaimUse(extended.resource_claim_name, mapping.request_name, mapping.resource_name)


def read_device_metadata(mounts: Mapping[str, str]) -> dict[str, Json]:
    """The first object in a known version of each device metadata file that is mounted and can be read.

    `mounts` goes from the path in the container, which is also the result's key, to that on the host.
    """
    found = {}
    for path, source in mounts.items():
        if path.startswith(f"{DIRECTORY}/") and os.path.isfile(source):
            with contextlib.suppress(OSError, ValueError, StopIteration):
                found[path] = next(known_objects(Path(source).read_bytes()))[1]
    return found


class Sandbox(msgspec.Struct, frozen=True, rename="camel"):
    """The runtime's record of one pod. A release must read what earlier ones wrote."""

    format: Literal[1]
    pod_uid: str
    started_at: str
    restarts: int
    start: PodStart | None
    """None once a reboot has ended the containers."""


class Runtime:
    """The pods that run on the node, each in a file that outlasts the kubelet."""

    def __init__(self, kubelet_dir: Path) -> None:
        self._directory = kubelet_dir / "sandboxes"
        self.sandboxes: dict[str, Sandbox] = {}

    def load(self, rebooted: bool) -> None:
        for path in sorted(self._directory.glob("*.json")):
            try:
                sandbox = msgspec.json.decode(path.read_bytes(), type=Sandbox)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                log.warning("cannot read %s, so its pod starts again: %s", path, error)
                continue
            self.sandboxes[sandbox.pod_uid] = sandbox
            if rebooted:
                self._keep(msgspec.structs.replace(sandbox, start=None))

    def running(self, pod_uid: str) -> PodStart | None:
        return self.sandboxes[pod_uid].start if pod_uid in self.sandboxes else None

    def run(self, pod_uid: str, start: PodStart) -> None:
        earlier = self.sandboxes.get(pod_uid)
        self._keep(Sandbox(1, pod_uid, timestamp(), earlier.restarts + 1 if earlier else 0, start))

    def stop(self, pod_uid: str) -> Sandbox | None:
        if sandbox := self.sandboxes.pop(pod_uid, None):
            with contextlib.suppress(OSError):  # the next kubelet finds that the pod has ended, and tries again
                remove(self._path_of(pod_uid))
        return sandbox

    def _keep(self, sandbox: Sandbox) -> None:
        self.sandboxes[sandbox.pod_uid] = sandbox
        store(self._path_of(sandbox.pod_uid), msgspec.json.encode(sandbox))

    def _path_of(self, pod_uid: str) -> Path:
        """A uid from a file may be any text."""
        return self._directory / f"{hashlib.sha256(pod_uid.encode()).hexdigest()[:32]}.json"
