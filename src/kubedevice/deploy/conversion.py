"""Converts generic-device-plugin's DaemonSet to one that runs us in its place."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

from kubedevice.deploy import pods
from kubedevice.deploy.drivers import Installation, cluster_objects
from kubedevice.deploy.mounts import DEV, is_in_dev, mount_host_paths, mount_node_state, mount_over
from kubedevice.deploy.needs import HOST_ROOT, Warn, host_driver_needs, sought_paths
from kubedevice.drivers.host import PluginOptions, from_plugin_flags
from kubedevice.drivers.loading import Loaded
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError
from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.driver import Driver, HostPath
from kubedevice.system.telemetry.probe_server import Address
from kubedevice.wire.paths import NodePaths


def _replace_looking_mounts(
    pod: Json, container: Json, options: PluginOptions | None, installation: Installation, warn: Warn
) -> list[HostPath]:
    """Takes out the mounts with which the plugin looked for its paths, and returns those to mount instead.

    One without a type has the runtime make a directory of a path that is absent, which pods then get.
    """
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
        is_ours = bool(sought) and place.is_relative_to(HOST_ROOT)  # from an earlier conversion
        if may_be_created and is_in_dev(place):
            _unmount(pod, container, mount)
            instead.append(DEV)
        elif holds_a_path and source.get("type") == "Directory":
            certain.append(HostPath(place, type="Directory"))
        elif (may_be_created and is_sought) or is_ours:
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


PLUGIN = "generic-device-plugin"
_COMMAND = ("kubedevice", "serve")
_USUAL_CONFIG = f"/etc/{PLUGIN}/config.yaml"
_VARIABLES = ("DOMAIN", "PLUGIN_DIRECTORY", "LOG_LEVEL", "LISTEN")
_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_SERVER_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", "deprecated.daemonset.template.generation")
# At that plugin's 50m, Python would take seconds to start.
_FLOORS = (
    ("requests", "memory", pods.MEMORY_REQUEST),
    ("limits", "memory", pods.MEMORY_LIMIT),
    ("limits", "cpu", "500m"),
)


def converted(
    objects: Sequence[Json], installation: Installation, namespace: str | None, warn: Warn
) -> tuple[list[Json], list[str]]:
    """Returns the converted objects, and the drivers' names where they can be told. Raises InputError.

    Other objects pass through. `namespace` is for those that name none.
    """
    result = [_as_applied(each) for each in objects]
    found = [(each, container) for each in result if each.get("kind") == "DaemonSet" for container in _plugins(each)]
    if not found:
        raise InputError(f"there is no DaemonSet that runs {PLUGIN}")
    added: list[Json] = []
    drivers = []
    for daemon_set, container in found:
        metadata = daemon_set["metadata"]
        if namespace and metadata.setdefault("namespace", namespace) != namespace:
            raise InputError(f"the DaemonSet is in the namespace {metadata['namespace']}, and must stay there")
        here = replace(installation, namespace=metadata.get("namespace", ""))
        if driver := _convert(daemon_set, container, result, here, warn):
            drivers.append(driver.name)
            added += _add_account(daemon_set, driver, here)
    renewed = set(map(_key, added))
    return added + [each for each in result if _key(each) not in renewed], drivers


def _key(obj: Json) -> tuple[object, ...]:
    metadata = obj.get("metadata") or {}
    return obj.get("kind"), metadata.get("namespace"), metadata.get("name")


def _as_applied(obj: Json) -> Json:
    obj = copy.deepcopy({key: value for key, value in obj.items() if key != "status"})
    metadata = obj.get("metadata") or {}
    for field in _SERVER_FIELDS:
        metadata.pop(field, None)
    for annotation in _SERVER_ANNOTATIONS:
        (metadata.get("annotations") or {}).pop(annotation, None)
    return obj


def _plugins(daemon_set: Json) -> list[Json]:
    """A mirror may have renamed the image, so the flags count too."""
    return [
        each
        for each in daemon_set["spec"]["template"]["spec"]["containers"]
        if PLUGIN in f"{each.get('image')} {each.get('name')}" or _is_ours(each) or _values(_arguments(each), "device")
    ]


def _arguments(container: Json) -> list[str]:
    program = len(_COMMAND) if _is_ours(container) else 1
    return [str(each) for each in (*(container.get("command") or ())[program:], *(container.get("args") or ()))]


def _is_ours(container: Json) -> bool:
    """Converted earlier. One that serves a `--driver` was not."""
    words = [str(each) for each in (*(container.get("command") or ()), *(container.get("args") or ()))]
    return tuple((container.get("command") or ())[: len(_COMMAND)]) == _COMMAND and not _values(words, "driver")


def _without(arguments: Sequence[str], flags: Collection[str]) -> list[str]:
    pairs = pairwise(["", *arguments])
    return [word for before, word in pairs if word.partition("=")[0] not in flags and before not in flags]


def _with_earlier_paths(installation: Installation, arguments: Sequence[str]) -> Installation:
    """Those of an earlier conversion stand unless others are given, and its new mounts must follow them."""
    paths, usual = installation.paths, NodePaths()
    if paths.kubelet_dir == usual.kubelet_dir and (earlier := _last(arguments, "kubelet-dir")):
        paths = paths._replace(kubelet_dir=Path(earlier))
    if paths.cdi_dir == usual.cdi_dir and (earlier := _last(arguments, "cdi-dir")):
        paths = paths._replace(cdi_dirs=(Path(earlier),))
    return replace(installation, paths=paths)


def _values(arguments: Sequence[str], flag: str) -> list[str]:
    return [
        following if word == f"--{flag}" else word.partition("=")[2]
        for word, following in pairwise([*arguments, ""])
        if word.partition("=")[0] == f"--{flag}"
    ]


def _last(arguments: Sequence[str], flag: str) -> str | None:
    return next(reversed(_values(arguments, flag)), None)


def _convert(
    daemon_set: Json, container: Json, objects: list[Json], installation: Installation, warn: Warn
) -> Driver | None:
    name, pod = daemon_set["metadata"]["name"], daemon_set["spec"]["template"]["spec"]
    arguments = _arguments(container)
    if arguments and not arguments[0].startswith("--"):
        raise InputError(f"the DaemonSet {name} starts the plugin through another program")
    installation = _with_earlier_paths(installation, arguments)
    for field in ("env", "volumeMounts"):
        container[field] = container.get(field) or []
    pod["volumes"] = pod.get("volumes") or []

    options = _options(arguments, container, pod, objects)
    if (
        options
        and not _is_ours(container)
        and options.driver.name == "devic.es"
        and "devic.es" not in str((container, objects))
    ):
        if str(container.get("image")).partition("@")[0].endswith((":0.1.0", ":v0.1.0")):
            arguments.append("--domain=squat.ai")
            options = _options(arguments, container, pod, objects)
        else:
            warn(f"{name} will offer devic.es/…; if your pods ask for squat.ai/…, add --domain=squat.ai to its args")
    if not options and installation.settings.serves_dra:
        raise InputError(f"the DeviceClasses depend on the config of {name}: add its ConfigMap to the file")

    flags = installation.flags()
    if not _is_ours(container):
        container |= {"image": installation.image, "imagePullPolicy": "IfNotPresent", "command": [*_COMMAND]}
    elif installation.image != pods.IMAGE:
        container["image"] = installation.image
    container["args"] = [*_without(arguments, {each.partition("=")[0] for each in flags}), *flags]
    defined = {each["name"] for each in container["env"]}
    container["env"] += [each for each in installation.variables() if each["name"] not in defined]
    _raise_resources(container)
    port = _reachable_port(_last(arguments, "listen"), options) if options else None
    if installation.pod_monitor:
        _declare_port(container, port, name)
    if port:
        container |= {kind: probe for kind, probe in pods.probes(port).items() if not container.get(kind)}
    mounts = installation.mounts(options.driver.name if options else None)
    if installation.paths.device_plugins == NodePaths().device_plugins:  # it has mounted its own, wherever that is
        mounts = [each for each in mounts if Path(each.path) != installation.paths.device_plugins]
    mounts += _replace_looking_mounts(pod, container, options, installation, warn)
    mount_host_paths(pod, container, mounts)
    mount_node_state(pod, container, installation.paths, installation.settings)
    installation.place(pod)
    # The old plugin must be gone before we register its resources.
    rolling = (daemon_set["spec"].get("updateStrategy") or {}).get("rollingUpdate") or {}
    if rolling.get("maxSurge") not in (None, 0, "0%"):
        rolling |= {"maxSurge": 0, "maxUnavailable": rolling["maxSurge"]}
    return options.driver if options else None


def _add_account(daemon_set: Json, driver: Driver, installation: Installation) -> list[Json]:
    name, pod = daemon_set["metadata"]["name"], daemon_set["spec"]["template"]["spec"]
    if not installation.settings.serves_dra:
        return []
    if not installation.namespace:
        raise InputError(f"the DaemonSet {name} names no namespace, and its account needs one: pass -n")
    pod.pop("serviceAccount", None)
    pod |= {"serviceAccountName": f"kubedevice-{name}", "automountServiceAccountToken": True}
    labels = pods.labels_for(driver.name.lower())
    return cluster_objects(Loaded(driver), pod["serviceAccountName"], labels, installation)


def _options(arguments: Sequence[str], container: Json, pod: Json, objects: list[Json]) -> PluginOptions | None:
    """What the plugin will read, or None if some of that is not in the manifests."""
    variables = [each for each in container["env"] if each["name"] in _VARIABLES]
    if (
        container.get("envFrom")
        or any("valueFrom" in each for each in variables)
        or "$(" in str((arguments, variables))
    ):
        return None
    config = _last(arguments, "config")
    text = _mounted_text(PurePosixPath(config or _USUAL_CONFIG), container, pod, objects)
    devices = _values(arguments, "device")
    if text is None or (not text and (config or not devices)):
        return None
    return from_plugin_flags(
        config=Path(config) if config else None,
        domain=_last(arguments, "domain"),
        devices=devices,
        environ={each["name"]: str(each.get("value", "")) for each in variables},
        config_text=text,
    )


def _mounted_text(path: PurePosixPath, container: Json, pod: Json, objects: list[Json]) -> str | None:
    """Empty if no volume is there, and None if it is not a ConfigMap among `objects`."""
    if not (mount := mount_over(container, path)):
        return ""
    inner = str(PurePosixPath(mount.get("subPath", "")) / path.relative_to(mount["mountPath"]))
    source: Json = next((each.get("configMap") or {} for each in pod["volumes"] if each["name"] == mount["name"]), {})
    key = next((each["key"] for each in source.get("items") or () if each["path"] == inner), inner)
    maps = (
        each for each in objects if each.get("kind") == "ConfigMap" and each["metadata"]["name"] == source.get("name")
    )
    return next(((each.get("data") or {}).get(key) for each in maps), None)


def _reachable_port(flag: str | None, options: PluginOptions) -> int | None:
    listen = (options.listen or f":{pods.PORT}") if flag is None else flag
    try:
        address = Address.parse(listen) if listen else None
    except ValueError as error:
        raise InputError(f"--listen: {error}") from None
    return address.port if address and address.host in ("", "0.0.0.0", "::") else None


def _declare_port(container: Json, port: int | None, name: str) -> None:
    """A PodMonitor finds a port by its name, and takes the first."""
    if not port:
        raise InputError(f"--pod-monitor: {name} must listen on every address, and its config must be in the file")
    ports = container.get("ports") or []
    own: Json = next((each for each in ports if each.get("containerPort") == port), {"containerPort": port})
    container["ports"] = [{"name": "kubedevice"} | own, *(each for each in ports if each is not own)]


def _raise_resources(container: Json) -> None:
    resources = container["resources"] = container.get("resources") or {}
    for kind, resource, floor in _FLOORS:
        amounts = resources.get(kind) or {}
        try:
            if resource in amounts and Quantity.decode(amounts[resource]) < Quantity.parse(floor):
                amounts[resource] = floor
        except ValueError as error:
            raise InputError(f"resources.{kind}.{resource} of the container {container['name']}: {error}") from None
