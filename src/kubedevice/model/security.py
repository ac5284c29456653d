"""The parts of a pod that only Pod Security admission reads."""

from kubedevice.model.meta import PartialStruct

APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
SECCOMP_ANNOTATIONS = ("seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/")


class Capabilities(PartialStruct, frozen=True):
    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


class SecurityProfile(PartialStruct, frozen=True):
    """A core/v1 SeccompProfile or AppArmorProfile."""

    type: str = ""


class SELinuxOptions(PartialStruct, frozen=True):
    user: str = ""
    role: str = ""
    type: str = ""


class WindowsOptions(PartialStruct, frozen=True):
    host_process: bool = False


class Named(PartialStruct, frozen=True):
    """A core/v1 Sysctl or PodOS."""

    name: str = ""


class SecurityContext(PartialStruct, frozen=True):
    """A container's SecurityContext or a PodSecurityContext. Each has only its own fields."""

    privileged: bool = False
    allow_privilege_escalation: bool | None = None
    capabilities: Capabilities = Capabilities()
    proc_mount: str = ""
    run_as_user: int | None = None
    run_as_non_root: bool | None = None
    seccomp_profile: SecurityProfile | None = None
    app_armor_profile: SecurityProfile | None = None
    se_linux_options: SELinuxOptions = SELinuxOptions()
    windows_options: WindowsOptions = WindowsOptions()
    sysctls: tuple[Named, ...] = ()


class NetworkAction(PartialStruct, frozen=True):
    """A core/v1 HTTPGetAction or TCPSocketAction."""

    host: str = ""


class Handler(PartialStruct, frozen=True):
    """A core/v1 Probe or LifecycleHandler."""

    http_get: NetworkAction = NetworkAction()
    tcp_socket: NetworkAction = NetworkAction()


class Lifecycle(PartialStruct, frozen=True):
    post_start: Handler = Handler()
    pre_stop: Handler = Handler()
