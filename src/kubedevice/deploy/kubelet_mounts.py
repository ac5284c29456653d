"""What a driver's pod mounts of the kubelet and the runtime."""

from collections.abc import Iterator
from pathlib import Path

from kubedevice.deploy.mounts import add_volume, covering, mount_host_paths, shows
from kubedevice.model.meta import Json
from kubedevice.sdk.api.driver import HostPath
from kubedevice.sdk.api.settings import Settings
from kubedevice.wire.paths import NodePaths

_CONTAINERD_CONFIG = HostPath("/etc/containerd", type="DirectoryOrCreate", read_only=True)
_ANY_POD_UID = "0" * 36


def kubelet_paths(paths: NodePaths, settings: Settings, driver: str | None) -> Iterator[HostPath]:
    """Where the kubelet makes a directory it must be there, so that a wrong `--kubelet-dir` shows in the events."""
    if settings.serves_dra:
        yield HostPath(paths.registry, type="Directory")
    if settings.serves_device_plugin:
        yield HostPath(paths.device_plugins, type="Directory")
    # DRA alone needs it to learn when pods end that got their devices from an earlier `--api both`.
    yield HostPath(paths.pod_resources_socket.parent, type="Directory", read_only=True)
    # All of `plugins` only if need be: it holds other plugins' sockets, and their volumes' mounts.
    if driver is None:
        own = paths.plugins
    elif settings.serves_dra:
        own = paths.dra_socket(driver, paths.instance_tag(driver, _ANY_POD_UID)).parent
    else:
        own = paths.driver_dir(driver)
    yield HostPath(own, type="DirectoryOrCreate")
    yield HostPath(paths.cdi_dir, type="DirectoryOrCreate")


def mount_node_state(pod: Json, container: Json, paths: NodePaths, settings: Settings) -> None:
    """Whether the runtime has CDI on, and which claims the kubelet has prepared. Call it after all other mounts."""
    if settings.serves_dra or settings.plugin_response != "plain":
        mount_host_paths(pod, container, [_CONTAINERD_CONFIG])
    # The kubelet replaces dra_manager_state by renaming, so a mount of that file would go stale.
    whole = HostPath(paths.kubelet_dir, type="Directory", read_only=True, mount_propagation="HostToContainer")
    if not settings.serves_dra or shows(pod, container, whole):
        return
    mount_host_paths(pod, container, [whole])
    taken = {Path(each["mountPath"]) for each in container["volumeMounts"]}
    # Every kubelet makes these. Each cover is writable, since the runtime makes mount points in it.
    certain = [paths.kubelet_dir / "pods", paths.plugins]
    if paths.kubelet_dir == NodePaths().kubelet_dir:
        certain.append(NodePaths().device_plugins)
    for each in certain:
        if each not in taken:
            volume = add_volume(pod, f"hidden-{each.name}", {"emptyDir": {}})
            container["volumeMounts"].append({"name": volume, "mountPath": str(each)})
    mount_host_paths(pod, container, [covering(paths.kubelet_dir / each) for each in ("pki", "checkpoints")])
