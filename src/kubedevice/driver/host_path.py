"""A path that a driver's own pod needs from its node."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from kubedevice.driver.edits import AnyPath

HostPathType = Literal["Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice"]

COVER = ".kubedevice-empty"
"""The name of an empty directory that `manifests` mounts over its parent, to hide that from the pod."""


@dataclass(frozen=True)
class HostPath:
    """A hostPath volume and its mount, which is at the same path unless `mount_path` says otherwise.

    Without a `type`, a name with an extension is a file or socket, and any other a directory. Only a writable
    directory is then created. The pod waits for whatever else its node lacks.
    """

    path: AnyPath
    _: KW_ONLY
    read_only: bool = False
    type: HostPathType | None = None
    mount_path: AnyPath | None = None
    mount_propagation: Literal["HostToContainer", "Bidirectional"] | None = None
