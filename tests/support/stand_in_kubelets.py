"""A thread in place of a real cluster's kubelets: it starts bound pods, and ends those that are being deleted."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.raw_api import raw_api


@contextmanager
def kubelets():
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    stop = threading.Event()

    def tend():
        with raw_api() as call:
            while not stop.wait(0.2):
                for pod in call("GET", "/api/v1/pods")[1]["items"]:
                    path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
                    if "deletionTimestamp" in pod["metadata"]:
                        # A Job waits for its pod's last phase.
                        if pod["metadata"].get("finalizers") and pod["status"]["phase"] != "Succeeded":
                            ended = {"status": {"phase": "Failed"}}
                            call("PATCH", f"{path}/status", ended, "application/strategic-merge-patch+json")
                        own = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                        call("DELETE", path, own)
                    elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                        call("PATCH", f"{path}/status", ready, "application/strategic-merge-patch+json")

    with ThreadPoolExecutor(1) as pool:
        tending = pool.submit(tend)
        try:
            yield
        finally:
            stop.set()
            tending.result()
