"""What a runtime makes of the device plugins' answers for one container."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from kubedevice.cdi.merge import Injection, merge
from kubedevice.cdi.spec import CdiError, ContainerEdits, DeviceNode, Mount
from kubedevice.wire.device_plugin import Allocated, MountSpec, NodeSpec

T = TypeVar("T")

_CDI_ANNOTATION = "cdi.k8s.io/"


class PluginEdits(NamedTuple):
    injection: Injection
    annotations: dict[str, str]
    cdi_ids: list[str]
    warnings: list[str]


def plugin_edits(answers: Mapping[str, Allocated]) -> PluginEdits:
    """`answers` is by resource. Of two that set one thing the first wins, unlike in CDI. Raises CdiError."""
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
