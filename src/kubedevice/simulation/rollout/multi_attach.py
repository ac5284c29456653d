"""Finds the volume that would stop a Deployment's rolling update with a Multi-Attach error."""

from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.model.workloads import Deployment
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.volumes import claim_names
from kubedevice.simulation.rollout.controller import Controller
from kubedevice.simulation.rollout.deployment import surge_and_unavailable


def held_volume(controller: Controller, listers: Listers) -> str:
    """The ReadWriteOnce claim that an old pod keeps until a new one is ready on another node, or nothing.

    The scheduler binds such a pod, and only then does it wait for the volume.
    """
    rollout = controller.rollout
    if not isinstance(rollout.workload, Deployment) or rollout.strategy.type == "Recreate":
        return ""
    if surge_and_unavailable(rollout)[1] >= rollout.wanted:
        return ""
    old = (pod for each in rollout.old for pod in each.pods if pod.spec.node_name)
    attached = {name: pod.spec.node_name for pod in old for name in claim_names(pod)}
    for new in controller.kept() if attached else ():
        for name in claim_names(new.pod):
            claim = listers.get(PersistentVolumeClaim, name, new.pod.namespace)
            if claim and set(claim.spec.access_modes) == {"ReadWriteOnce"} and attached.get(name, new.node) != new.node:
                return name
    return ""
