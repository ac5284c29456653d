"""How the pod of the host driver looks for paths outside /dev.

A mount of the path itself would create it if it is absent, and go stale if it is replaced. So the pod gets the
nearest directory above that is on every node and stays there, read-only.
"""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from kubedevice.deploy.mounts import covering
from kubedevice.drivers.host.config import Config
from kubedevice.drivers.host.globs import is_glob
from kubedevice.drivers.host.views import IN_PLACE, Views, is_below
from kubedevice.sdk.api.driver import HostPath
from kubedevice.wire.paths import NodePaths

ROOT = "/kubedevice/host"
_ON_EVERY_NODE = ("/", "/etc", "/run", "/tmp", "/usr", "/var", "/var/lib", "/var/run")
_IN_THE_FHS = ("/home", "/lib", "/media", "/mnt", "/opt", "/srv", "/usr/lib", "/usr/local", "/usr/share")
"""Linux's Filesystem Hierarchy Standard has these, so it is right to create one that a node lacks."""
_WITHOUT_MOUNTS = ("/etc", "/lib", "/usr")
_RUNTIME_DIRECTORIES = ("/run/containerd", "/var/run/containerd")
_SENSITIVE = ("/", "/etc", "/home", "/run", "/var", "/var/lib", "/var/run")


def sought_paths(config: Config) -> list[PurePosixPath]:
    """Of each pattern outside /dev, /sys and /proc, the part before its first wildcard."""
    patterns = (match.path for entry in config.devices for group in entry.groups for match in group.paths)
    parts = (posixpath.normpath(each).split("/") for each in patterns)
    fixed = (PurePosixPath("/", *takewhile(lambda part: not is_glob(part), each)) for each in parts)
    return [each for each in fixed if not any(map(each.is_relative_to, IN_PLACE))]


def views_for(config: Config, given: Sequence[HostPath]) -> Views | None:
    """The directories among `given` are on every node too, and links may lead into them."""
    named = [str(each.path) for each in given if str(each.type).startswith("Directory")]
    named = [each for each in named if ":" not in each and not is_below(each, IN_PLACE)]
    candidates = (*_ON_EVERY_NODE, *_IN_THE_FHS, *named)
    nearest = {max(filter(path.is_relative_to, candidates), key=len) for path in sought_paths(config)}
    if "/var" in nearest and any(is_below(each, ("/var/run",)) for each in nearest):
        nearest.add("/run")  # which /var/run is a link to
    return Views(ROOT, _outermost({*nearest, *named})) if nearest else None


def _outermost(directories: set[str]) -> tuple[str, ...]:
    return tuple(sorted(each for each in directories if directories.isdisjoint(map(str, PurePosixPath(each).parents))))


def view_mounts(views: Views, paths: NodePaths) -> Iterator[HostPath]:
    for each in views.directories:
        yield HostPath(
            each,
            mount_path=PurePosixPath(views.root + each),
            type="DirectoryOrCreate" if each in _IN_THE_FHS else "Directory",
            read_only=True,
            # To see disks that are mounted later, and to keep none mounted that the node has let go.
            mount_propagation=None if is_below(each, _WITHOUT_MOUNTS) else "HostToContainer",
        )
    for secret in (*_RUNTIME_DIRECTORIES, str(paths.kubelet_dir)):
        # A mount through that link would land in the pod's own /run.
        is_behind_link = is_below(secret, ("/var/run",)) and "/var/run" not in views.directories
        if is_below(secret, views.directories) and not is_behind_link:
            yield covering(PurePosixPath(secret), views.root)


def exposure(views: Views | None) -> str:
    """A warning, if the pod can read much that is not its business."""
    wide = [each for each in views.directories if each in _SENSITIVE] if views else []
    if not wide:
        return ""
    return (
        f"to look for the config's paths, the driver's pod can read the node's {' and '.join(wide)}, "
        "with any keys and sockets there; keep it off control plane nodes with --node-selector, "
        "and if a directory nearer to the paths is on every node, pass it as --host-path"
    )
