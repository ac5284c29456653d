"""Deployments, ReplicaSets and Jobs expand to pods."""

from collections.abc import Sequence
from typing import Any

from kubedevice.controllers.context import Informers
from kubedevice.controllers.deployments import DeploymentController
from kubedevice.controllers.jobs import JobController
from kubedevice.controllers.owners import Dependents, WorkloadController
from kubedevice.controllers.replica_sets import ReplicaSetController
from kubedevice.kube import Client
from kubedevice.model.core import Pod
from kubedevice.model.workloads import Deployment, Job, ReplicaSet


def workload_controllers(client: Client, cache: Informers) -> Sequence[WorkloadController[Any]]:
    pods = Dependents(client, cache, Pod, cache.pods)
    sets = Dependents(client, cache, ReplicaSet, cache.informer(ReplicaSet))
    return (
        DeploymentController(client, cache, Deployment, sets, pods),
        ReplicaSetController(client, cache, ReplicaSet, pods),
        JobController(client, cache, Job, pods),
    )
