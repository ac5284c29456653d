"""Where this machine keeps the CDI specs that others have written."""

import os
from pathlib import Path


def host_directories() -> tuple[Path, ...]:
    """In a runtime's order: a later one wins."""
    listed = os.environ.get("KUBEDEVICE_CDI_DIRS") or "/etc/cdi:/var/run/cdi"
    return tuple(Path(each).absolute() for each in listed.split(":") if each)
