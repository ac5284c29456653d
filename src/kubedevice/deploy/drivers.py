"""Builds everything that runs a driver on a cluster's nodes. The driver's own files travel in a ConfigMap."""

import ast
import base64
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kubedevice.deploy import controller, pods, rbac
from kubedevice.deploy.mounts import add_volume, kubelet_paths, mount_host_paths, mount_node_state
from kubedevice.deploy.needs import PodRequirements, Warn, needs_of, rules_for
from kubedevice.deploy.rbac import account_objects
from kubedevice.drivers.loading import Loaded, device_classes, extended_resources
from kubedevice.drivers.lookup import is_host_config
from kubedevice.model.codec import encode
from kubedevice.model.meta import Json, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.releases import EXTENDED_RESOURCE, Release
from kubedevice.sdk.api.controller import Controller
from kubedevice.sdk.api.driver import Driver, HostPath, nri_methods
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.sdk.state.grants import check_config_type
from kubedevice.system.telemetry.probe_server import Address
from kubedevice.wire.paths import NodePaths

DRIVER_MOUNT = "/etc/kubedevice"
MOST_BYTES = 1 << 20

Files = Mapping[str, bytes]
"""By path below `DRIVER_MOUNT`."""


def _driver_files(path: Path) -> Files:
    """The file, and for Python the modules and packages beside it that its import statements reach."""
    found: dict[str, bytes] = {}
    pending, room = [path], MOST_BYTES
    while pending:
        file = pending.pop()
        if (name := file.relative_to(path.parent).as_posix()) in found:
            continue
        room -= len(name) + file.stat().st_size
        if room < 0:
            raise InputError(
                f"{path}: the driver is larger than the 1 MiB that a ConfigMap holds: "
                "install it in an image of your own, and pass --image and --driver module:Class"
            )
        found[name] = file.read_bytes()
        if file.suffix == ".py":
            pending += _imported_files(found[name], path.parent)
    return dict(sorted(found.items()))


def _imported_files(source: bytes, directory: Path) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError):  # in a module that the driver did not need to load
        for node in ast.walk(ast.parse(source)):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules = [node.module]
            for top in {each.partition(".")[0] for each in modules} - {"kubedevice"}:
                yield from directory.glob(f"{top}.py")
                yield from directory.glob(f"{top}/**/*.py")


def _driver_config_map(metadata: Json, files: Files) -> Json:
    """Named by its content, so that each revision of the DaemonSet keeps its own, and a change replaces the pods."""
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
    metadata = metadata | {"name": f"{metadata['name']}-{digest[:10]}"}
    result: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True}
    for name, content in files.items():
        try:
            field, value = "data", content.decode()
        except UnicodeDecodeError:
            field, value = "binaryData", base64.b64encode(content).decode()
        result.setdefault(field, {})[_config_map_key(name)] = value
    return result


def _volume_source(name: str, files: Files) -> Json:
    return {"configMap": {"name": name, "items": [{"key": _config_map_key(each), "path": each} for each in files]}}


def _config_map_key(name: str) -> str:
    safe = re.sub(r"[^-.\w]", "_", name, flags=re.ASCII)[-200:]
    return name if safe == name else f"{hashlib.sha256(name.encode()).hexdigest()[:8]}-{safe}"


@dataclass(frozen=True, kw_only=True)
class Installation:
    """Where and how a driver is to run."""

    release: Release
    namespace: str
    image: str = pods.IMAGE
    settings: Settings = DEFAULTS
    paths: NodePaths
    host_paths: Sequence[HostPath] = ()
    host_network: bool = False
    node_selector: Mapping[str, str] = field(default_factory=dict)
    runtime_class: str | None = None
    pod_monitor: bool = False

    @property
    def may_surge(self) -> bool:
        """Older kubelets, and the device plugin API, know only one instance of a driver. Two cannot share a port."""
        return self.settings.api == "dra" and self.release.has_rolling_update and not self.host_network

    def flags(self) -> list[str]:
        """Those of `serve` that differ from their defaults."""
        usual, settings, paths = NodePaths(), self.settings, self.paths
        choices = (
            ("plugin-version", settings.plugin_version, DEFAULTS.plugin_version),
            ("plugin-response", settings.plugin_response, DEFAULTS.plugin_response),
            ("kubelet-dir", paths.kubelet_dir, usual.kubelet_dir),
            ("cdi-dir", paths.cdi_dir, usual.cdi_dir),
            ("plugin-directory", paths.device_plugins, usual.device_plugins),
            ("nri-socket", paths.nri_socket, usual.nri_socket),
        )
        changed = (pods.literal(f"--{flag}={value}") for flag, value, default in choices if value != default)
        return [f"--api={settings.api}", *changed]

    def variables(self) -> list[Json]:
        instance = [pods.from_field("POD_UID", "metadata.uid")] if self.may_surge else []
        return [pods.from_field("NODE_NAME", "spec.nodeName"), *instance]

    def place(self, pod: Json) -> None:
        if self.node_selector:
            pod["nodeSelector"] = {**(pod.get("nodeSelector") or {}), **self.node_selector}
        if self.runtime_class:
            pod["runtimeClassName"] = self.runtime_class

    def mounts(self, driver: str | None, pins_namespaces: bool = False) -> list[HostPath]:
        return [*kubelet_paths(self.paths, self.settings, driver, pins_namespaces), *self.host_paths]


def driver_objects(
    loaded: Loaded, spec: str, options: Sequence[str], installation: Installation, warn: Warn
) -> list[Json]:
    """Builds a driver's DaemonSet, its controller's Deployment, and all that goes with them.

    `spec` and `options` are what they were loaded from. Raises InputError.
    """
    name, namespace = f"kubedevice-{loaded.name.lower().replace('.', '-')}", installation.namespace
    labels = pods.labels_for(loaded.name.lower())
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    spec, files = _carried(spec)
    arguments = [pods.literal(each) for each in (f"--driver={spec}", *(f"--driver-option={it}" for it in options))]
    objects, workloads = cluster_objects(loaded, name, labels, installation), []
    if loaded.controller is not None:
        if installation.release.has_v1alpha2 or not installation.settings.serves_dra:
            raise InputError(f"the controller {loaded.name} needs DRA, on Kubernetes 1.31 or later")
        account = f"{name}-controller"
        objects += controller.controller_access(account, namespace, loaded.name, labels)
        workloads.append(
            controller.deployment(metadata | {"name": account}, loaded.name, installation.image, arguments)
        )
    if loaded.driver is not None:
        workloads.append(_daemon_set(loaded.driver, metadata, arguments, installation, warn))
    if installation.settings.serves_dra:
        configured = next((each for each in loaded.parts if each.config_type is not None), loaded.parts[0])
        objects += config_objects(configured, labels, installation, warn)
    if files:
        objects.append(config_map := _driver_config_map(metadata, files))
        for pod in (each["spec"]["template"]["spec"] for each in workloads):
            volume = add_volume(pod, "driver", _volume_source(config_map["metadata"]["name"], files))
            pod["containers"][0]["volumeMounts"].append({"name": volume, "mountPath": DRIVER_MOUNT, "readOnly": True})
    return [*objects, *workloads]


def _daemon_set(driver: Driver, metadata: Json, arguments: list[str], installation: Installation, warn: Warn) -> Json:
    if installation.settings.serves_device_plugin and (methods := nri_methods(driver)):
        raise InputError(f"the driver {driver.name} has {methods[0]}(), which needs --api dra")
    needs = needs_of(driver, installation.host_paths, installation.paths, warn)
    installation = replace(installation, host_network=needs.host_network)
    pod, labels = _pod(driver.name, arguments, needs, installation), metadata["labels"]
    if installation.settings.serves_dra:
        pod["serviceAccountName"] = metadata["name"]
    else:
        pod["automountServiceAccountToken"] = False
    surge = int(installation.may_surge)
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}}
    template = {"metadata": {"labels": labels}, "spec": pod}
    daemon_set = {"selector": {"matchLabels": labels}, "updateStrategy": strategy, "template": template}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": daemon_set}


def cluster_objects(loaded: Loaded, account: str, labels: Json, installation: Installation) -> list[Json]:
    """The account of the node's driver, what confines it, and the DeviceClasses, which only DRA needs."""
    if not installation.settings.serves_dra:
        return []
    driver, namespace = loaded.driver, installation.namespace
    if driver is None:
        access = []
    elif loaded.controller is None:
        access = rbac.policy_objects(account, namespace, driver.name, labels)
        access += account_objects(account, namespace, labels, rules_for(driver))
    else:
        access = controller.node_access(account, namespace, driver.name, labels, rules_for(driver))
    return [*access, *class_objects(loaded, labels, installation)]


def config_objects(driver: Driver | Controller, labels: Json, installation: Installation, warn: Warn) -> list[Json]:
    """The admission policy for a driver's `config_type`, if it has one. Raises DriverError if that is of no use."""
    if driver.config_type is None:
        return []
    check_config_type(driver)
    if installation.release.has_v1alpha2:
        warn(f"no admission policy checks configs on {installation.release}; `kubedevice lint --driver` does")
        return []
    from kubedevice.deploy.config_policy import config_policy_objects

    return config_policy_objects(driver.name, driver.config_type, labels, warn)


def class_objects(loaded: Loaded, labels: Json, installation: Installation) -> list[Json]:
    """Builds a driver's DeviceClasses, or its ResourceClasses for 1.30. Raises InputError."""
    if installation.release.has_v1alpha2:
        return _resource_classes(loaded, labels, installation.namespace)
    if not (version := installation.release.class_version):
        raise InputError(f"DRA needs Kubernetes 1.30 or later: for {installation.release} use --api device-plugin")
    served = extended_resources(loaded.name, *loaded.parts)
    fields = {name: {"extendedResourceName": resource} for name, resource in served.items()}
    if not installation.release.has(EXTENDED_RESOURCE):
        fields = {}
    return [
        {
            "apiVersion": f"resource.k8s.io/{version}",
            "kind": "DeviceClass",
            "metadata": {"name": name, "labels": labels},
            "spec": {"selectors": [{"cel": {"expression": expression}}]} | fields.get(name, {}),
        }
        for name, expression in device_classes(loaded.name, *loaded.parts).items()
    ]


def _resource_classes(loaded: Loaded, labels: Json, namespace: str) -> list[Json]:
    from kubedevice.model.legacy.named_resources import resource_class

    classes = device_classes(loaded.name, *loaded.parts).items()
    made = (resource_class(ObjectMeta(name, labels=labels), selector, namespace) for name, selector in classes)
    return [encode(each) for objects in made for each in objects]


def _carried(spec: str) -> tuple[str, Files]:
    """The driver as the pod names it, and the files that must be there for that."""
    before, colon, class_name = spec.rpartition(":")
    file, suffix = (before, colon + class_name) if before.endswith(".py") and class_name.isidentifier() else (spec, "")
    if not (file.endswith(".py") or is_host_config(file)):
        return spec, {}
    return f"{DRIVER_MOUNT}/{Path(file).name}{suffix}", _driver_files(Path(file))


def _pod(driver: str, arguments: list[str], needs: PodRequirements, installation: Installation) -> Json:
    if needs.host_network and not installation.pod_monitor:
        # No `ports`: each would be a host port, which the scheduler gives to one pod whatever its address.
        address = pods.loopback_address(driver)
        listening = pods.probes(address.port, address.host)
    else:
        address = Address("", pods.loopback_address(driver).port if needs.host_network else pods.PORT)
        listening = {"ports": [{"name": "http", "containerPort": address.port}], **pods.probes("http")}
    arguments = [*arguments, *installation.flags(), f"--listen={address}"]
    container = {
        **pods.container("driver", installation.image, "serve", arguments),
        "env": [*installation.variables(), *pods.variables(needs.env)],
        **listening,
        # No limit on CPU: throttling would delay the start of every pod that waits for a device.
        "resources": {"requests": {"cpu": "10m", "memory": pods.MEMORY_REQUEST}, "limits": {"memory": needs.memory}},
        "securityContext": pods.security_context(needs.privileged),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod: Json = {
        "priorityClassName": "system-node-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        # It must outlast the pods that a taint evicts, which cannot end until their devices are unprepared.
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }
    if needs.host_network:
        pod |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    installation.place(pod)
    mount_host_paths(pod, container, [*installation.mounts(driver, needs.pins_namespaces), *needs.paths])
    mount_node_state(pod, container, installation.paths, installation.settings)
    return pod
