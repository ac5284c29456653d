"""The mounts with which generic-device-plugin's pod looked for its paths.

One without a type has the runtime make a directory of a path that is absent, which pods then get.
"""

from pathlib import PurePosixPath

from kubedevice.deploy import pods
from kubedevice.deploy.drivers import Installation
from kubedevice.deploy.host_views import ROOT, sought_paths
from kubedevice.deploy.mounts import DEV, is_in_dev
from kubedevice.deploy.needs import Warn, host_driver_needs
from kubedevice.drivers.host import PluginOptions
from kubedevice.model.meta import Json
from kubedevice.sdk.api.driver import HostPath


def replace_looking_mounts(
    pod: Json, container: Json, options: PluginOptions | None, installation: Installation, warn: Warn
) -> list[HostPath]:
    """Takes them out, and returns those that are to be mounted instead."""
    sought = sought_paths(options.driver.config) if options else []
    sources = {each["name"]: each["hostPath"] for each in pod["volumes"] if "hostPath" in each}
    ours = (PurePosixPath(DEV.path), installation.paths.device_plugins)
    certain, instead = list(installation.host_paths), []
    for mount in [each for each in container["volumeMounts"] if each["name"] in sources]:
        place, source = PurePosixPath(mount["mountPath"]), sources[mount["name"]]
        is_in_place = place == PurePosixPath(source["path"])
        holds_a_path = is_in_place and any(each.is_relative_to(place) for each in sought)
        may_be_created = is_in_place and not source.get("type") and not any(each.is_relative_to(place) for each in ours)
        is_sought = holds_a_path or any(map(place.is_relative_to, sought))
        is_our_view = bool(sought) and place.is_relative_to(ROOT)  # from an earlier conversion
        if may_be_created and is_in_dev(place):
            _unmount(pod, container, mount)
            instead.append(DEV)
        elif holds_a_path and source.get("type") == "Directory":
            certain.append(HostPath(place, type="Directory"))
        elif (may_be_created and is_sought) or is_our_view:
            _unmount(pod, container, mount)
    if not options or not sought:
        return instead
    needs = host_driver_needs(options.driver, certain, installation.paths, warn)
    others = [each for each in container["env"] if each["name"] not in needs.env]
    container["env"] = [*others, *pods.variables(needs.env)]
    return [*instead, *needs.paths]


def _unmount(pod: Json, container: Json, mount: Json) -> None:
    container["volumeMounts"].remove(mount)
    containers = (*pod["containers"], *(pod.get("initContainers") or ()))
    if not any(each["name"] == mount["name"] for other in containers for each in other.get("volumeMounts") or ()):
        pod["volumes"] = [each for each in pod["volumes"] if each["name"] != mount["name"]]
