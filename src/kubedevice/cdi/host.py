"""What a runtime needs to find on the host, beyond the device nodes, when it creates a container.

Where this machine keeps the CDI specs that others have written.
"""

import os
from pathlib import Path

from kubedevice.cdi.merge import Injection
from kubedevice.cdi.spec import CdiError

# The other hooks are looked up in the container, or run too late to stop it.
_HOOKS_AT_CREATION = ("prestart", "createRuntime", "createContainer")


def check_host(injection: Injection) -> None:
    """Raises CdiError."""
    for mount in injection.mounts:
        if {"bind", "rbind"} & {mount.type, *mount.options}:
            _require(mount.host_path, f"the source of the mount {mount.container_path}")
    for hook in injection.hooks:
        if hook.hook_name in _HOOKS_AT_CREATION:
            _require(hook.path, f"the program of a {hook.hook_name} hook")


def _require(path: str, role: str) -> None:
    try:
        os.stat(path)
    except PermissionError:
        pass  # a runtime is root, and may see what we cannot
    except (OSError, ValueError):
        raise CdiError(f"{path}, {role}, cannot be found on the host") from None


def host_directories() -> tuple[Path, ...]:
    """In a runtime's order: a later one wins."""
    listed = os.environ.get("KUBEDEVICE_CDI_DIRS") or "/etc/cdi:/var/run/cdi"
    return tuple(Path(each).absolute() for each in listed.split(":") if each)
