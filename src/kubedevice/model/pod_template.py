"""A workload's pod template.

A change to any field starts a rollout. So a template also keeps, unchecked, the fields that we ignore in a pod.
"""

from typing import Any

from kubedevice.model.core import Container, PodSpec
from kubedevice.model.meta import ObjectMeta, StrictStruct
from kubedevice.model.security import Handler, Lifecycle, NetworkAction, SecurityContext
from kubedevice.model.volumes import HostPath, OtherSource, Volume


class _Action(NetworkAction, frozen=True):
    path: Any = None
    port: Any = None
    scheme: Any = None
    http_headers: Any = None


class _Handler(Handler, frozen=True):
    http_get: _Action = _Action()
    tcp_socket: _Action = _Action()
    exec: Any = None
    grpc: Any = None
    sleep: Any = None
    initial_delay_seconds: Any = None
    timeout_seconds: Any = None
    period_seconds: Any = None
    success_threshold: Any = None
    failure_threshold: Any = None


class _Lifecycle(Lifecycle, frozen=True):
    post_start: _Handler = _Handler()
    pre_stop: _Handler = _Handler()


class _SecurityContext(SecurityContext, frozen=True):
    run_as_group: Any = None
    fs_group: Any = None
    supplemental_groups: Any = None
    read_only_root_filesystem: Any = None


class _Container(Container, frozen=True):
    command: Any = None
    args: Any = None
    working_dir: Any = None
    env_from: Any = None
    volume_mounts: Any = None
    volume_devices: Any = None
    resize_policy: Any = None
    termination_message_path: Any = None
    termination_message_policy: Any = None
    stdin: Any = None
    tty: Any = None
    security_context: _SecurityContext = _SecurityContext()
    liveness_probe: _Handler = _Handler()
    readiness_probe: _Handler = _Handler()
    startup_probe: _Handler = _Handler()
    lifecycle: _Lifecycle = _Lifecycle()


class _HostPath(HostPath, frozen=True):
    type: Any = None


class _Nfs(OtherSource, frozen=True):
    path: Any = None
    server: Any = None


class _Volume(Volume, frozen=True):
    host_path: _HostPath | None = None
    nfs: _Nfs | None = None
    config_map: Any = None
    secret: Any = None
    empty_dir: Any = None
    projected: Any = None
    csi: Any = None
    image: Any = None


class TemplateSpec(PodSpec, frozen=True):
    """The PodSpec of a template."""

    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    security_context: _SecurityContext = _SecurityContext()
    automount_service_account_token: Any = None
    dns_config: Any = None
    dns_policy: Any = None
    enable_service_links: Any = None
    host_aliases: Any = None
    host_users: Any = None
    hostname: Any = None
    readiness_gates: Any = None
    share_process_namespace: Any = None
    subdomain: Any = None
    termination_grace_period_seconds: Any = None


class PodTemplate(StrictStruct, frozen=True):
    """A core/v1 PodTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: TemplateSpec = TemplateSpec()
