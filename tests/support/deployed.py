"""Runs a driver inside tools/realcluster as `kubedevice manifests` prints it."""

import json
import ssl
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tests.support.image import import_image
from tests.support.real import get, kubectl, wait_for

NAMESPACE = ("-n", "kube-system")


def manifests(*arguments):
    command = [sys.executable, "-m", "kubedevice", "manifests", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def name_of(driver):
    """Of its DaemonSet and its account."""
    return f"kubedevice-{driver.replace('.', '-')}"


def apply(*arguments):
    import_image()
    kubectl("apply", "-f", "-", stdin=(printed := manifests(*arguments)))
    return printed


def wait_for_rollout(driver):
    def is_done():
        daemon_set = get(*NAMESPACE, "daemonset", name_of(driver))
        status = daemon_set["status"]
        is_current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
        pods = driver_pods(driver)
        return is_current and status.get("updatedNumberScheduled") == status["numberReady"] == len(pods) == 1

    wait_for(f"the pod of {driver}", is_done)


def driver_pods(driver, name="kubedevice"):
    return get(*NAMESPACE, "pods", "-l", f"app.kubernetes.io/instance={driver},app.kubernetes.io/name={name}")["items"]


def driver_log(driver):
    return kubectl(*NAMESPACE, "logs", "--tail=-1", "--ignore-errors", "-l", f"app.kubernetes.io/instance={driver}")


def in_driver(driver, script):
    return kubectl(*NAMESPACE, "exec", f"daemonset/{name_of(driver)}", "--", "sh", "-c", script).strip()


@contextmanager
def deployed(driver, *arguments):
    """`driver` is its name, and `arguments` are those of `manifests`. Gives a function that reads its log."""
    printed = apply(*arguments)
    try:
        wait_for_rollout(driver)
        yield lambda: driver_log(driver)
    finally:
        print(kubectl(*NAMESPACE, "get", "events"))
        subprocess.run(["kubectl", *NAMESPACE, "logs", "--tail=200", f"daemonset/{name_of(driver)}"], timeout=60)
        kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", stdin=printed)


class Account:
    """Calls the API server with a token of a printed ServiceAccount."""

    def __init__(self, name, *binding):
        cluster = json.loads(kubectl("config", "view", "-o", "json"))["clusters"][0]["cluster"]
        self.server, self.trust = cluster["server"], ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.token = kubectl(*NAMESPACE, "create", "token", name, *binding).strip()

    def may(self, method, path, body=None):
        """Only the policy may refuse."""
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        request = Request(self.server + path, body and json.dumps(body).encode(), headers, method=method)
        try:
            with urlopen(request, context=self.trust):
                return True
        except HTTPError as error:
            refusal = error.read().decode()
        assert "denied request: this account" in refusal
        return False
