"""Runs a driver inside tools/realcluster as `kubedevice manifests` prints it."""

import subprocess
import sys
from contextlib import contextmanager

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


def driver_pods(driver):
    return get(*NAMESPACE, "pods", "-l", f"app.kubernetes.io/instance={driver}")["items"]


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
