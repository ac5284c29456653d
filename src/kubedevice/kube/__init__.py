"""The client side of the Kubernetes API: typed calls, informers and work queues.

`connect` reads a `kubeconfig` and gives a `Client`, which finds the version in which the server has each kind. Below
it, `transport` signs requests with `credentials` and decides what is tried again, and `connections` speaks HTTP.
Controllers build on `Informer`, `WorkQueue` and `leader_election`.
"""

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
