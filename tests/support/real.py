"""Drives kubectl and `kubedevice serve` inside tools/realcluster."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
CDI_DIR = Path("/var/run/cdi")
DICE, LOCKERS, GPUS = "dice.example.com", "lockers.example.com", "gpu.example.com"
SHELF = "shelf.example.com"


def kubectl(*arguments, stdin=None):
    done = subprocess.run(["kubectl", *arguments], input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "-o", "json"))


def wait_for(what, condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}\n{kubectl('get', 'events')}"
        time.sleep(0.1)
    return found


def wait_for_accounts(namespaces):
    """A controller gives each its default ServiceAccount, so creating one would race with that."""

    def served():
        return {each["metadata"]["namespace"] for each in get("serviceaccounts", "-A")["items"]}

    wait_for("the service accounts", lambda: served().issuperset(namespaces))


@cache
def api_version():
    served = kubectl("api-versions").split()
    return next(each for name in ("v1", "v1beta1", "v1alpha3") if (each := f"resource.k8s.io/{name}") in served)


def gate_is_on(name):
    prefix = f'kubernetes_feature_enabled{{name="{name}"'
    return any(
        each.startswith(prefix) and each.endswith(" 1") for each in kubectl("get", "--raw=/metrics").splitlines()
    )


def slices(driver):
    return get("resourceslices", "--field-selector", f"spec.driver={driver}")["items"]


def published(driver):
    """The devices by name, in the shape of v1."""
    devices = (device for each in slices(driver) for device in each["spec"].get("devices") or [])
    return {each["name"]: each.get("basic", each) for each in devices}


def shelf(tmp_path, *devices):
    """The directory of tests/real/shelf.py, and the arguments that serve it."""
    (root := tmp_path / "shelf").mkdir()
    for each in devices:
        (root / each).touch()
    return root, ("--driver", Path(__file__).parents[1] / "real" / "shelf.py", "--driver-option", f"root={root}")


def cdi_files(driver):
    return list(CDI_DIR.glob(f"*{driver}*"))


class Served:
    def __init__(self, log, *arguments):
        self.log, self.arguments = log, arguments

    def start(self):
        with self.log.open("w") as log:
            command = [Path(sys.executable).with_name("kubedevice"), "serve", *self.arguments]
            self.process = subprocess.Popen(command, stderr=log)
        self.wait_for_registration(1)

    def wait_for_registration(self, count):
        def registered():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count("the kubelet has registered") >= count

        wait_for("the kubelet to register the driver", registered)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(timeout=30)


@contextmanager
def serving(tmp_path, driver, *arguments):
    selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
    device_class = {"kind": "DeviceClass", "metadata": {"name": driver}, "spec": {"selectors": [selector]}}
    kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": api_version(), **device_class}))
    served = Served(tmp_path / "driver.log", *arguments)
    try:
        served.start()
        yield served
        assert served.stop() == 0
    finally:
        served.process.kill()
        served.process.wait()
        print(served.log.read_text())


def start_pod(name, driver, **claim):
    create_pod(name, driver, **claim)
    wait_until_running(name)


def create_pod(name, driver, count=1, parameters=None, container=None, **pod_spec):
    """A pod with a claim of the same name. 1.34 shows health only if the pod calls the claim by that name too."""
    version, wish = api_version(), {"deviceClassName": driver, "count": count}
    devices = {"requests": [{"name": "main", **({"exactly": wish} if version.endswith("/v1") else wish)}]}
    if parameters:
        devices["config"] = [{"opaque": {"driver": driver, "parameters": parameters}}]
    claim = {"apiVersion": version, "kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": devices}}
    main = {"name": "main", "image": "localhost/busybox:test", "resources": {"claims": [{"name": name}]}}
    spec = pod_spec | {
        "containers": [main | (container or {})],
        "resourceClaims": [{"name": name, "resourceClaimName": name}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": [claim, pod]}))


def wait_until_running(name):
    wait_for(f"the pod {name} to run", lambda: get("pod", name)["status"]["phase"] == "Running")


def wait_for_event(pod, text):
    def messages():
        return [each["message"] for each in get("events", f"--field-selector=involvedObject.name={pod}")["items"]]

    wait_for(f"an event of {pod} with {text!r}", lambda: any(text in each for each in messages()))


def refusal(pod, *reasons):
    """The message of the pod's first event with one of the reasons. Fails if the pod starts instead."""

    def fate():
        events = get("events", f"--field-selector=involvedObject.name={pod}")["items"]
        return [each for each in events if each["reason"] in (*reasons, "Started")]

    events = wait_for(f"{pod} to be refused", fate)
    assert "Started" not in [each["reason"] for each in events]
    return events[0]["message"]


def retry(pod):
    """After a failed prepare, the kubelet would wait over a minute."""
    kubectl("annotate", "pod", pod, "retry=now")
    wait_until_running(pod)


def inside(pod, script):
    return kubectl("exec", pod, "--", "sh", "-c", script).strip()


def delete_pods(*names):
    kubectl("delete", "pod", *names)
    kubectl("delete", "resourceclaim", *names, "--wait=false")
