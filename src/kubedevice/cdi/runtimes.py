"""Whether a container runtime injects CDI devices, and moves their network links.

One that does not silently starts containers without them.
"""

import glob
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kubedevice.cdi.spec import Hook, NetDevice

_CRI_PLUGINS = ("cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
"""The table that holds `enable_cdi`, in versions 1, 2 and 3 of containerd's config."""


class _Releases(NamedTuple):
    first_with_cdi: tuple[int, int]
    first_on_by_default: tuple[int, int]


_RUNTIMES = {
    "containerd": _Releases((1, 7), (2, 0)),
    "cri-o": _Releases((1, 23), (1, 23)),
    "docker": _Releases((25, 0), (28, 2)),
}
_FIRST_WITH_NET_DEVICES = {"containerd": (2, 2, 1), "cri-o": (1, 35, 0)}
"""The first that read CDI 1.1.0."""
_FAIL_IF_ON_HOST = (
    'if [ -e "/sys/class/net/$1" ]; then echo "the link $1 was not moved into the container: '
    'network_devices needs runc 1.4 or crun 1.22" >&2; exit 1; fi'
)


class Runtime(NamedTuple):
    """A runtime as its Node names it. Both parts are empty if that is not known."""

    name: str = ""
    version: str = ""

    @staticmethod
    def parse(text: str) -> "Runtime":
        name, _, version = text.partition("://")
        return Runtime(name, version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.name else "the container runtime"

    def is_same_release(self, other: "Runtime") -> bool:
        """The kubelet tidies the version that the runtime gives it."""
        return (self.name, self._release) == (other.name, other._release)

    @property
    def needs_upgrade_to(self) -> str:
        """The first release with CDI, if this one is older."""
        releases = _RUNTIMES.get(self.name)
        is_older = releases and self._release and self._release < releases.first_with_cdi
        return "{}.{}".format(*releases.first_with_cdi) if releases and is_older else ""

    @property
    def needs_upgrade_for_net_devices(self) -> str:
        """The first release that takes CDI's `netDevices`, if this one is older."""
        first = _FIRST_WITH_NET_DEVICES.get(self.name)
        found = re.match(r"v?(\d+)\.(\d+)\.(\d+)", self.version)
        return ".".join(map(str, first)) if first and found and tuple(map(int, found.groups())) < first else ""

    @property
    def has_cdi_by_default(self) -> bool | None:
        """None for one that we do not know."""
        releases = _RUNTIMES.get(self.name)
        return self._release >= releases.first_on_by_default if releases and self._release else None

    @property
    def _release(self) -> tuple[int, int] | None:
        found = re.match(r"v?(\d+)\.(\d+)", self.version)
        return (int(found[1]), int(found[2])) if found else None


def link_check(link: NetDevice) -> Hook:
    """A hook that fails the container if the link is still on the host.

    runc before 1.4 and crun before 1.22 skip `netDevices` without a word, and a pod cannot learn their version. Later
    ones have moved the link by this stage.
    """
    return Hook("createRuntime", "/bin/sh", ("sh", "-c", _FAIL_IF_ON_HOST, "kubedevice", link.host_interface_name))


def configured_cdi(config: Path, runtime: Runtime) -> bool | None:
    """`enable_cdi` by containerd's config file and its imports, else the default. None if they do not tell."""
    try:
        files = list(_with_imports(config, set()))
    except (OSError, ValueError):
        return None
    # Docker's own containerd has its config in the same place, and serves no kubelet.
    if any(name in _CRI_PLUGINS for each in files for name in _strings(each.get("disabled_plugins"))):
        return None
    if runtime.has_cdi_by_default is False:
        # 1.7 reads only the table of its config's version, and an import replaces that table whole.
        version = next((each["version"] for each in reversed(files) if "version" in each), 1)
        tables = _tables(files, _CRI_PLUGINS[:1] if version == 1 else _CRI_PLUGINS[1:2])[-1:]
    else:
        tables = _tables(files, _CRI_PLUGINS)
    values = [each["enable_cdi"] for each in tables if isinstance(each.get("enable_cdi"), bool)]
    return values[-1] if values else runtime.has_cdi_by_default


def _with_imports(path: Path, seen: set[Path]) -> Iterator[dict[str, Any]]:
    """Raises OSError if an import may lie where we cannot look."""
    seen.add(path)
    yield (content := tomllib.loads(path.read_text("utf-8-sig")))
    for pattern in (os.path.normpath(path.parent / each) for each in _strings(content.get("imports"))):
        if not Path(pattern).is_relative_to(path.parent):
            os.stat(os.path.dirname(pattern))
        for each in map(Path, sorted(glob.glob(pattern)) if "*" in pattern else [pattern]):
            if each not in seen:
                yield from _with_imports(each, seen)


def _tables(files: Iterable[dict[str, Any]], names: Sequence[str]) -> list[dict[str, Any]]:
    sections = [each["plugins"] for each in files if isinstance(each.get("plugins"), dict)]
    return [each[name] for each in sections for name in names if isinstance(each.get(name), dict)]


def _strings(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
