"""Deployments, ReplicaSets and Jobs expand to pods."""

from collections.abc import Sequence
from typing import Any

from kubedevice.controllers.informers import Informers
from kubedevice.controllers.workloads.deployments import Deployments
from kubedevice.controllers.workloads.jobs import Jobs
from kubedevice.controllers.workloads.owners import Dependents, OwnerController
from kubedevice.controllers.workloads.replica_sets import ReplicaSets
from kubedevice.kube import Client
from kubedevice.model.core import Pod
from kubedevice.model.workloads import Deployment, Job, ReplicaSet


def workload_controllers(client: Client, cache: Informers) -> Sequence[OwnerController[Any]]:
    pods = Dependents(client, cache, Pod, cache.pods)
    sets = Dependents(client, cache, ReplicaSet, cache.informer(ReplicaSet))
    return (
        Deployments(client, cache, Deployment, sets, pods),
        ReplicaSets(client, cache, ReplicaSet, pods),
        Jobs(client, cache, Job, pods),
    )
