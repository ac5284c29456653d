"""What a real kubelet and real controllers record of stuck pods and workloads. Run it inside tools/realcluster."""

import json
import os
import shutil
import signal
import subprocess
import textwrap
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import kubedevice
from tests.support.manifests import as_json, claim, device_class, manifest, pod, template, wish
from tests.support.real import CDI_DIR, Served, get, kubectl, wait_for, wait_for_event, wait_until_running

pytestmark = pytest.mark.real

SECRET = "hunter2-hunter2"
STAYS, GOES, PLUGIN = "stays.example.com", "goes.example.com", "plugin.example.com"
DRIVER = """
    from kubedevice import Device, Driver, Edits

    class Dice(Driver):
        name = NAME

        def discover(self):
            return [Device(f"die-{i}") for i in range(COUNT)]

        def prepare(self, grant):
            return Edits(device_nodes={"/dev/die": "/dev/urandom"})
"""
# How the CDI file of each of these pods is spoiled, after the driver has written it.
SPOILED = {
    "cdi": None,
    "hook": {"hooks": [{"hookName": "createContainer", "path": "/bin/false"}]},
    "mount": {"mounts": [{"hostPath": "/opt/absent/libdie.so", "containerPath": "/libdie.so", "options": ["bind"]}]},
    "device-node": {"deviceNodes": [{"path": "/dev/absent"}]},
}


def container(name="main", **fields):
    return {"name": name, "image": "localhost/busybox:test", "env": [{"name": "PASSWORD", "value": SECRET}], **fields}


def real_pod(name, claims=(), templates=(), limits=None, main=None, **spec):
    made = pod(name, claims, templates, limits=limits, terminationGracePeriodSeconds=0, **spec)
    made["spec"]["containers"][0] |= container() | (main or {})
    return made


def workload(kind, namespace):
    labels = {"app": kind.lower()}
    spec = {"template": {"metadata": {"labels": labels}, "spec": {"containers": [container()]}}}
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": labels}
    made = manifest(kind, kind.lower(), {"namespace": namespace}, spec=spec)
    return made | {"apiVersion": "batch/v1" if kind == "Job" else "apps/v1"}


def create(*objects):
    kubectl("create", "-f", "-", stdin=as_json(objects))


def serve(stack, directory, name, count, *arguments):
    (path := directory / f"{name.partition('.')[0]}.py").write_text(
        f"NAME, COUNT = {name!r}, {count}\n" + textwrap.dedent(DRIVER)
    )
    served = Served(directory / f"{name}.log", "--driver", path, *arguments)
    served.start()
    stack.callback(served.stop, signal.SIGKILL)
    return served


def start_scheduler_without_dra(stack, directory):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config |= {"leaderElection": {"leaderElect": False}, "profiles": [{"schedulerName": "no-dra"}]}
    config |= {"clientConnection": {"kubeconfig": os.environ["KUBECONFIG"]}}
    (path := directory / "scheduler.json").write_text(json.dumps(config))
    options = f"--config={path}", "--secure-port=0", "--feature-gates=DynamicResourceAllocation=false"
    scheduler = stack.enter_context(subprocess.Popen(["kube-scheduler", *options], stderr=subprocess.DEVNULL))
    stack.callback(scheduler.kill)


def refuse_pods():
    """Each namespace refuses pods, or their claims, in a way of its own."""
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    hook = {"name": "check.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook["clientConfig"] = {"service": {"namespace": "webhook", "name": "absent"}}
    hook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": "webhook"}}
    hook["rules"] = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
    quotas = {"quota": {"pods": "0"}, "claims": {f"{STAYS}.deviceclass.resource.k8s.io/devices": "0"}}
    create(
        *(manifest("Namespace", name) for name in ("quota", "claims", "webhook")),
        manifest("Namespace", "security", restricted),
        manifest("ValidatingWebhookConfiguration", "check", webhooks=[hook])
        | {"apiVersion": "admissionregistration.k8s.io/v1"},
        *(
            manifest("ResourceQuota", "team", {"namespace": name}, spec={"hard": hard}) | {"apiVersion": "v1"}
            for name, hard in quotas.items()
        ),
    )
    wait_for("the quotas", lambda: all(each["status"].get("used") for each in get("quota", "-A")["items"]))
    create(
        *(workload(kind, "quota") for kind in ("Deployment", "StatefulSet", "DaemonSet", "Job")),
        workload("Deployment", "webhook"),
        workload("Job", "security"),
    )
    kubectl("-n", "claims", "create", "-f", "-", stdin=as_json([template("die", wish(of=STAYS))]))
    kubectl("-n", "claims", "create", "-f", "-", stdin=as_json([real_pod("no-claim", templates=["die"])]))


def spoil_cdi_files(directory):
    """An init container holds each pod back between the driver's prepare and the container that has the device."""
    waits = container("wait", command=["sh", "-c", "until [ -e /gate/open ]; do sleep 0.2; done"])
    held = {
        "initContainers": [waits | {"volumeMounts": [{"name": "gate", "mountPath": "/gate"}]}],
        "volumes": [{"name": "gate", "hostPath": {"path": str(directory)}}],
    }
    for name in SPOILED:
        create(claim(name, wish(of=STAYS)), real_pod(name, [name], **held))
    for name, edits in SPOILED.items():
        uid = get("resourceclaim", name)["metadata"]["uid"]
        [path] = wait_for(f"the CDI file of {name}", lambda uid=uid: list(CDI_DIR.glob(f"*{uid}*.json")))
        spec = json.loads(path.read_text())
        spec["devices"][0] |= {"containerEdits": edits} if edits else {"name": "another"}
        path.write_text(json.dumps(spec))
    (directory / "open").touch()


def fail_on_the_node():
    secret = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}}
    crash = {"command": ["sh", "-c", "echo $PASSWORD; exit 3"], "terminationMessagePolicy": "FallbackToLogsOnError"}
    create(
        manifest("RuntimeClass", "nvidia", handler="nvidia") | {"apiVersion": "node.k8s.io/v1"},
        real_pod("healthy"),
        real_pod("too-many", limits={f"{PLUGIN}/device": 2}, nodeName="node-1"),
        real_pod("out-of", limits={"cpu": 1000}, nodeName="node-1"),
        real_pod("affinity", nodeName="node-1", nodeSelector={"zone": "absent"}),
        real_pod("config", initContainers=[container("init", env=[secret])]),
        real_pod(
            "volume",
            volumes=[{"name": "dri", "hostPath": {"path": "/dev/absent", "type": "CharDevice"}}],
            main={"volumeMounts": [{"name": "dri", "mountPath": "/dev/card"}]},
        ),
        real_pod("image", main={"image": "localhost/absent:test", "imagePullPolicy": "Never"}),
        real_pod("crash", main=crash),
        *(claim(name, wish(of=STAYS)) for name in ("bypass", "dra-off")),
        real_pod("bypass", ["bypass"], nodeName="node-1"),
        real_pod("dra-off", ["dra-off"], schedulerName="no-dra"),
    )
    create(real_pod("handler", runtimeClassName="nvidia"))


def lose_a_driver(served):
    holder = real_pod("terminating", ["held"])
    holder["spec"]["terminationGracePeriodSeconds"] = 1
    create(claim("held", wish(of=GOES)), holder)
    wait_until_running("terminating")
    create(claim("wanted", wish(of=GOES)), real_pod("waiter", ["wanted"]))
    served.stop()
    kubectl("delete", "pod", "terminating", "--wait=false")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stuck")
    with ExitStack() as stack:
        start_scheduler_without_dra(stack, directory)
        create(device_class(STAYS, STAYS), device_class(GOES, GOES))
        lose_a_driver(serve(stack, directory, GOES, 1))
        serve(stack, directory, STAYS, 8)
        serve(stack, directory, PLUGIN, 1, "--api", "device-plugin")
        wait_for("the plugin's device", lambda: get("node", "node-1")["status"]["allocatable"].get(f"{PLUGIN}/device"))
        refuse_pods()
        fail_on_the_node()
        spoil_cdi_files(directory)
        yield


PODS = {
    "too-many": ("admission-failed", "UnexpectedAdmissionError"),
    "out-of": ("admission-failed", "OutOfcpu"),
    "affinity": ("admission-failed", "labels did not match"),
    "cdi": ("container-failed", "finds no CDI spec"),
    "hook": ("container-failed", "a hook of the container runtime fails"),
    "mount": ("container-failed", "cannot be mounted into it"),
    "device-node": ("container-failed", "a device node is missing"),
    "config": ("container-failed", "init container init cannot be configured"),
    "volume": ("mount-failed", "/dev/absent"),
    "handler": ("sandbox-failed", "lacks the handler"),
    "image": ("image-pull", "not about devices"),
    "crash": ("crash-loop", "exit code 3"),
    "bypass": ("bypasses-scheduler", "use a nodeSelector"),
    "dra-off": ("scheduler-without-dra", "the scheduler no-dra"),
    "terminating": ("stuck-terminating", "default/waiter"),
    "waiter": ("holder-terminating", "default/terminating"),
    "no-claim": ("claim-not-created", "exceeded quota"),
}
WORKLOADS = {
    **{f"quota/{name}": "a ResourceQuota refuses it" for name in ("deployment", "statefulset", "daemonset", "job")},
    "webhook/deployment": "an admission webhook cannot be reached",
    "security/job": "Pod Security admission refuses it",
}
EVERYTHING = (
    "nodes,pods,deploy,rs,sts,ds,jobs,events,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"
)


def unnamed(answer):
    """The stuck pods and workloads of which the answer does not say what it should."""
    said = {each.name: each.reasons for each in answer.pods if not each.fits}
    said |= {f"{each.namespace}/{each.name}": each.reasons for each in answer.workloads if not each.fits}
    expected = PODS | {name: ("pods-not-created", text) for name, text in WORKLOADS.items()}
    return {
        name: said.get(name)
        for name, (code, text) in expected.items()
        if not any(each.code == code and text in each.message for each in said.get(name, ()))
    }


def eventually(check):
    """Waits until the assertions hold. The records change for as long as the kubelet and the controllers retry."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(AssertionError):
            return check()
        time.sleep(0.5)
    return check()


@pytest.mark.usefixtures("cluster")
def test_a_bare_why_names_each_state():
    def check():
        answer = kubedevice.plan(live=True, explain=True)
        assert unnamed(answer) == {}
        assert {each.name for each in answer.pods} == PODS.keys()

    eventually(check)


@pytest.mark.usefixtures("cluster")
def test_so_does_why_on_what_kubectl_prints():
    def check():
        answer = kubedevice.plan(get("-A", EVERYTHING), explain=True)
        assert unnamed(answer) == {}
        assert [each.name for each in answer.pods if each.fits] == ["healthy"]

    eventually(check)


@pytest.mark.usefixtures("cluster")
def test_a_dump_gives_the_same_output_and_has_no_secret(shell):
    def check():
        with shell.start("why", "--live") as live:
            dumped = shell("dump").stdout
            output = live.communicate(timeout=60)
        offline = shell("why", "-f", shell.write("dump.json", dumped))
        assert (offline.returncode, offline.stdout, offline.stderr) == (live.returncode, *output)
        assert (live.returncode, unnamed(kubedevice.plan(json.loads(dumped), explain=True))) == (1, {})
        return dumped

    assert SECRET not in eventually(check)


@pytest.mark.usefixtures("cluster")
def test_a_new_pod_is_not_failed_by_the_stuck_ones():
    assert kubedevice.plan(real_pod("new"), live=True).fits


def reasons_for(name, shell):
    """The codes that the live cluster and its dump give for a pod."""
    answers = kubedevice.plan(live=True, explain=True), kubedevice.plan(json.loads(shell("dump").stdout), explain=True)
    return [pod.reasons[0].code for answer in answers for pod in answer.pods if pod.name == name and not pod.fits]


# These come last, since they change the kubelet.
@pytest.mark.usefixtures("cluster")
def test_a_kubelet_with_dra_off_starts_a_pod_without_its_devices(shell):
    subprocess.run(["restart-kubelet", "--feature-gates=DynamicResourceAllocation=false"], check=True)
    wait_until_running("dra-off")
    assert reasons_for("dra-off", shell) == ["kubelet-without-dra"] * 2


@pytest.mark.usefixtures("cluster")
def test_a_kubelet_that_is_too_old_cannot_read_a_claim(shell):
    programs = Path(shutil.which("kubelet")).parents[2] / "1.31.4" / "bin"
    if not programs.exists():
        pytest.skip("it needs `tools/realcluster --version 1.31.4 --install`")
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    subprocess.run(["restart-kubelet", "--feature-gates=DynamicResourceAllocation=true"], env=environment, check=True)
    create(claim("old", wish(of=STAYS)), real_pod("old", ["old"]))
    wait_for_event("old", "could not find the requested resource")
    assert reasons_for("old", shell) == ["kubelet-too-old"] * 2
