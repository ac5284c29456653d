"""The PodSecurity plugin, which holds a pod to the Pod Security Standard that its namespace's labels enforce."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec.structs import astuple

from kubedevice.model.core import Container, Namespace, Pod, PodSpec
from kubedevice.model.releases import PodSecurityVersion
from kubedevice.model.security import APPARMOR_ANNOTATION, SECCOMP_ANNOTATIONS, SecurityContext, SecurityProfile
from kubedevice.model.volumes import Disk, OtherSource, Volume
from kubedevice.simulation.admission.refusal import Refused

ENFORCE = "pod-security.kubernetes.io/enforce"
_LATEST = PodSecurityVersion()
_numbered = lru_cache(PodSecurityVersion)
_VERSION = re.compile(r"v1\.(0|[1-9][0-9]{0,8})")
_CONFINED = ("RuntimeDefault", "Localhost")
_DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}

_Checks = dict[str, Iterable[str]]
"""By the API server's name for a check, the parts of the pod that fail it."""


def validate(pod: Pod, namespace: Namespace) -> str:
    """Any doubt that the namespace allows the pod. Raises Refused."""
    labels = namespace.metadata.labels
    level, version = labels.get(ENFORCE, "privileged"), labels.get(f"{ENFORCE}-version", "")
    if level == "privileged":
        return ""
    # The API server takes a label that it cannot read for the strictest.
    level = "baseline" if level == "baseline" else "restricted"
    version, rules = (
        (version, _numbered(int(found[1]))) if (found := _VERSION.fullmatch(version)) else ("latest", _LATEST)
    )
    if failed := violations(pod, level, rules):
        raise Refused("pod-security", f'violates PodSecurity "{level}:{version}": {", ".join(failed)}', namespace)
    if not rules.checks_seccomp_fields and any(key.startswith(SECCOMP_ANNOTATIONS) for key in pod.metadata.annotations):
        return f"the Namespace {namespace.name} enforces Pod Security {version}, whose seccomp rule is not evaluated"
    return ""


def violations(pod: Pod, level: str, rules: PodSecurityVersion = _LATEST) -> list[str]:
    """The checks of `baseline` or `restricted` that the pod fails, each with the parts at fault."""
    checks = _baseline(pod, rules)
    if level == "restricted":
        stricter = _restricted(pod.spec, rules)
        replaced = {"hostPath volumes", *stricter}
        if "unrestricted capabilities" in stricter:
            replaced.add("non-default capabilities")
        checks = {name: parts for name, parts in checks.items() if name not in replaced} | stricter
    return [f"{name} ({text})" for name, parts in checks.items() if (text := "; ".join(dict.fromkeys(parts)))]


def _baseline(pod: Pod, rules: PodSecurityVersion) -> _Checks:
    spec = pod.spec
    shared = {"hostNetwork": spec.host_network, "hostPID": spec.host_pid, "hostIPC": spec.host_ipc}
    sysctls = (each.name for each in spec.security_context.sysctls)

    def has_custom_label(context: SecurityContext) -> bool:
        options = context.se_linux_options
        return bool(options.user or options.role) or options.type not in rules.selinux_types

    return {
        "forbidden AppArmor profile": _apparmor(pod),
        "non-default capabilities": _added(spec, _DEFAULT_CAPABILITIES),
        "host namespaces": (f"{name}=true" for name, is_set in shared.items() if is_set),
        "hostPath volumes": (f'volume "{each.name}"' for each in spec.volumes if each.host_path),
        "hostPort": _host_ports(spec),
        "probe or lifecycle host": (
            who for who, x in _containers(spec) if rules.checks_probe_hosts and _names_a_host(x)
        ),
        "privileged": _setting(spec, lambda x: x.privileged),
        "procMount": _setting(spec, lambda x: x.proc_mount not in ("", "Default")),
        "seLinuxOptions": _setting(spec, has_custom_label),
        "seccompProfile": _setting(spec, lambda x: rules.checks_seccomp_fields and _is_open(x.seccomp_profile)),
        "forbidden sysctls": (name for name in sysctls if name not in rules.safe_sysctls),
        "hostProcess": _setting(spec, lambda x: x.windows_options.host_process),
    }


def _restricted(spec: PodSpec, rules: PodSecurityVersion) -> _Checks:
    own, is_linux = spec.security_context, spec.os.name != "windows" or not rules.exempts_windows

    def lacking(what: str, has_it: Callable[[SecurityContext], object]) -> list[str]:
        return [f"{who} must {what}" for who, each in _containers(spec) if not has_it(each.security_context)]

    escalation = lacking("set it to false", lambda x: x.allow_privilege_escalation is False)
    capabilities = [*lacking("drop ALL", lambda x: "ALL" in x.capabilities.drop), *_added(spec, {"NET_BIND_SERVICE"})]
    root = [f"{who} sets it to false" for who in _setting(spec, lambda x: x.run_as_non_root is False)]
    root = root or lacking("set it to true", lambda x: x.run_as_non_root or own.run_as_non_root)
    seccomp = _setting(spec, lambda x: _is_open(x.seccomp_profile))
    seccomp = seccomp or lacking("set RuntimeDefault or Localhost", lambda x: x.seccomp_profile or own.seccomp_profile)
    checks: dict[str, tuple[bool, Iterable[str]]] = {
        "allowPrivilegeEscalation != false": (rules.checks_privilege_escalation, escalation if is_linux else ()),
        "unrestricted capabilities": (rules.restricts_capabilities, capabilities if is_linux else ()),
        "restricted volume types": (True, (f'volume "{each.name}"' for each in spec.volumes if _is_restricted(each))),
        "runAsNonRoot != true": (True, root),
        "runAsUser=0": (rules.checks_run_as_user, _setting(spec, lambda x: x.run_as_user == 0)),
        "seccompProfile": (rules.checks_seccomp_fields, seccomp if is_linux else ()),
    }
    return {name: parts for name, (applies, parts) in checks.items() if applies}


def _containers(spec: PodSpec) -> Iterator[tuple[str, Container]]:
    return ((f'container "{each.name}"', each) for each in (*spec.init_containers, *spec.containers))


def _setting(spec: PodSpec, is_forbidden: Callable[[SecurityContext], bool]) -> list[str]:
    """The pod itself, and those of its containers, whose security context has something forbidden."""
    contexts = ("pod", spec.security_context), *((who, each.security_context) for who, each in _containers(spec))
    return [who for who, context in contexts if is_forbidden(context)]


def _is_open(profile: SecurityProfile | None) -> bool:
    return profile is not None and profile.type not in _CONFINED


def _apparmor(pod: Pod) -> Iterator[str]:
    yield from _setting(pod.spec, lambda x: _is_open(x.app_armor_profile))
    for key, value in pod.metadata.annotations.items():
        is_confined = value in ("", "runtime/default") or value.startswith("localhost/")
        if key.startswith(APPARMOR_ANNOTATION) and not is_confined:
            yield f"annotation {key}"


def _added(spec: PodSpec, allowed: set[str]) -> Iterator[str]:
    for who, each in _containers(spec):
        if names := sorted(set(each.security_context.capabilities.add) - allowed):
            yield f"{who} adds {', '.join(names)}"


def _host_ports(spec: PodSpec) -> Iterator[str]:
    """On the host's network, every port of a container is a host port."""
    for who, each in _containers(spec):
        if numbers := [n for port in each.ports if (n := port.host_port or port.container_port * spec.host_network)]:
            yield f"{who} uses {', '.join(map(str, numbers))}"


def _names_a_host(container: Container) -> bool:
    probes = container.liveness_probe, container.readiness_probe, container.startup_probe
    return any(each.http_get.host or each.tcp_socket.host for each in (*probes, *astuple(container.lifecycle)))


def _is_restricted(volume: Volume) -> bool:
    return any(isinstance(source, Disk | OtherSource) for source in astuple(volume))
