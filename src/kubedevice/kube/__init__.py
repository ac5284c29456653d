"""The client side of the Kubernetes API: typed calls, informers and work queues."""

from kubedevice.kube.client import Client, connect, connect_to
from kubedevice.kube.errors import ApiError, Conflict, Forbidden, NoResourceMatch, NotFound, NotServed, Unreachable
from kubedevice.kube.events import record_event
from kubedevice.kube.informer import Informer
from kubedevice.kube.workqueue import WorkQueue

__all__ = [
    "ApiError",
    "Client",
    "Conflict",
    "Forbidden",
    "Informer",
    "NoResourceMatch",
    "NotFound",
    "NotServed",
    "Unreachable",
    "WorkQueue",
    "connect",
    "connect_to",
    "record_event",
]
