"""Pods, and the Pod Security checks that they fail. tests/real/test_admission.py holds a real API server to them."""

import re
from typing import NamedTuple

from tests.support.manifests import manifest

ENFORCE = "pod-security.kubernetes.io/enforce"
DEFAULT, OPEN = {"type": "RuntimeDefault"}, {"type": "Unconfined"}
HARDENED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": DEFAULT,
}
APPARMOR = "container.apparmor.security.beta.kubernetes.io/main"


class Case(NamedTuple):
    standard: str
    pod: dict
    failed: str = ""

    @property
    def labels(self):
        level, _, version = self.standard.partition(":")
        return {ENFORCE: level} | ({f"{ENFORCE}-version": version} if version else {})


def failed_checks(message):
    """Their names alone, in the singular. The details are in words of our own."""
    names = re.sub(r" \([^()]*\)", "", message.partition("violates PodSecurity ")[2].partition('": ')[2])
    return names.replace("profiles", "profile")


def having(context=None, container=None, annotations=None, **spec):
    main = {"name": "main", "image": "busybox", "securityContext": context or {}} | (container or {})
    return manifest("Pod", "p", {"annotations": annotations or {}}, spec={"containers": [main], **spec})


def hardened(spec=None, **context):
    return having(HARDENED | context, **spec or {})


def mounting(**source):
    return {"volumes": [{"name": "v", **source}]}


def sysctl(name):
    return having(securityContext={"sysctls": [{"name": name, "value": "1"}]})


PORT = {"ports": [{"containerPort": 80}]}
ELSEWHERE = {"host": "example.com", "port": 80}
PROBED = having(container={"readinessProbe": {"tcpSocket": ELSEWHERE}})
HOST_PATH = mounting(hostPath={"path": "/dev/infiniband"})
NFS = mounting(nfs={"server": "nfs", "path": "/"})
ENGINE = having({"seLinuxOptions": {"type": "container_engine_t"}})
WINDOWS = having({"runAsNonRoot": True}, os={"name": "windows"})
INIT = {"name": "init", "image": "busybox"}
ESCALATION, CAPABILITIES = "allowPrivilegeEscalation != false", "unrestricted capabilities"
UNHARDENED = f"{ESCALATION}, {CAPABILITIES}, runAsNonRoot != true, seccompProfile"

CASES = {
    "anything is privileged": Case("privileged", having({"privileged": True}, hostNetwork=True)),
    "a plain pod is baseline": Case("baseline", having(container=PORT, **NFS)),
    **{
        name: Case("baseline", having(**{name: True}), "host namespaces")
        for name in ("hostNetwork", "hostPID", "hostIPC")
    },
    "a port on the host's network": Case("baseline", having(None, PORT, hostNetwork=True), "host namespaces, hostPort"),
    "a host port": Case("baseline", having(None, {"ports": [{"containerPort": 80, "hostPort": 80}]}), "hostPort"),
    "an RDMA job": Case(
        "baseline",
        having({"privileged": True, "capabilities": {"add": ["IPC_LOCK"]}}, hostIPC=True, **HOST_PATH),
        "non-default capabilities, host namespaces, hostPath volumes, privileged",
    ),
    "a default capability": Case("baseline", having({"capabilities": {"add": ["CHOWN"]}})),
    "an init container": Case(
        "baseline", having(initContainers=[INIT | {"securityContext": {"privileged": True}}]), "privileged"
    ),
    "AppArmor": Case("baseline", having(securityContext={"appArmorProfile": OPEN}), "forbidden AppArmor profile"),
    "AppArmor by annotation": Case(
        "baseline", having(annotations={APPARMOR: "unconfined"}), "forbidden AppArmor profile"
    ),
    "a local AppArmor profile": Case("baseline", having(annotations={APPARMOR: "localhost/mine"})),
    "a probe of another host": Case("baseline", PROBED, "probe or lifecycle host"),
    "such a probe before 1.34": Case("baseline:v1.33", PROBED),
    "a hook on another host": Case(
        "baseline:v1.99", having(None, {"lifecycle": {"preStop": {"httpGet": ELSEWHERE}}}), "probe or lifecycle host"
    ),
    "an unmasked /proc": Case("baseline", having({"procMount": "Unmasked"}, hostUsers=False), "procMount"),
    "an SELinux user": Case("baseline", having(securityContext={"seLinuxOptions": {"user": "u"}}), "seLinuxOptions"),
    "a newer SELinux type": Case("baseline:v1.31", ENGINE),
    "that type before 1.31": Case("baseline:v1.30", ENGINE, "seLinuxOptions"),
    "no seccomp": Case("baseline", having({"seccompProfile": OPEN}), "seccompProfile"),
    "no seccomp before 1.19": Case("baseline:v1.18", having({"seccompProfile": OPEN})),
    "an unsafe sysctl": Case("baseline", sysctl("net.core.somaxconn"), "forbidden sysctls"),
    **{
        f"{name} at 1.{minor}": Case(
            f"baseline:v1.{minor}", sysctl(f"net.ipv4.{name}"), "forbidden sysctls" * (minor < since)
        )
        for name, since in {"ip_local_reserved_ports": 27, "tcp_fin_timeout": 29, "tcp_rmem": 32}.items()
        for minor in (since - 1, since)
    },
    "a Windows host process": Case(
        "baseline",
        having(securityContext={"windowsOptions": {"hostProcess": True}}, hostNetwork=True),
        "host namespaces, hostProcess",
    ),
    "a plain pod is not restricted": Case("restricted", having(), UNHARDENED),
    "a plain pod at 1.7": Case("restricted:v1.7", having(), "runAsNonRoot != true"),
    "a plain pod at 1.21": Case("restricted:v1.21", having(), f"{ESCALATION}, runAsNonRoot != true, seccompProfile"),
    "a hardened pod": Case("restricted", hardened(mounting(emptyDir={}))),
    "hardened for all containers": Case(
        "restricted",
        hardened(
            {"securityContext": {"runAsNonRoot": True, "seccompProfile": DEFAULT}},
            runAsNonRoot=None,
            seccompProfile=None,
        ),
    ),
    "the pod undoes it": Case(
        "restricted",
        hardened({"securityContext": {"runAsNonRoot": False, "seccompProfile": OPEN}}),
        "runAsNonRoot != true, seccompProfile",
    ),
    "a plain init container": Case("restricted", hardened({"initContainers": [INIT]}), UNHARDENED),
    "a low port": Case("restricted", hardened(capabilities={"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]})),
    "locked memory": Case("restricted", hardened(capabilities={"drop": ["ALL"], "add": ["IPC_LOCK"]}), CAPABILITIES),
    "root": Case("restricted", hardened(runAsUser=0), "runAsUser=0"),
    "root before 1.23": Case("restricted:v1.22", hardened(runAsUser=0)),
    "restricted includes baseline": Case(
        "restricted", hardened(HOST_PATH | {"hostPID": True}), "host namespaces, restricted volume types"
    ),
    "NFS": Case("restricted", hardened(NFS), "restricted volume types"),
    "a disk": Case("restricted", hardened(mounting(gcePersistentDisk={"pdName": "d"})), "restricted volume types"),
    "Windows": Case("restricted", WINDOWS),
    "Windows before 1.25": Case("restricted:v1.24", WINDOWS, f"{ESCALATION}, {CAPABILITIES}, seccompProfile"),
}
