"""Small fleets in racks, and jobs for them."""

from collections import Counter

import kubedevice
from tests.support.manifests import device_class, gpus, node, pod, resource_slice, template, wish
from tests.support.policies import replicas


def fleet(**racks):
    """Each rack is a list of its nodes' numbers of GPUs. The templates `g1`, `g2` and `g4` ask for that many."""
    objects = [device_class(), *(template(f"g{count}", wish(count)) for count in (1, 2, 4))]
    for rack, sizes in racks.items():
        for index, size in enumerate(sizes):
            objects.append(node(name := f"{rack}{index}", {"rack": rack, "kubernetes.io/hostname": name}))
            objects += [resource_slice(gpus(size), name)] if size else []
    return objects


def job(count, gpus=1, name="w", **more):
    return replicas(count, "Job", name, templates=[f"g{gpus}"], **more)


def planned(*objects, **options):
    return kubedevice.plan(list(objects), **options)


def nodes_of(plan, prefix=""):
    """How many of the pods whose names start so each node gets."""
    return dict(Counter(pod.node for pod in plan.pods if pod.fits and pod.name.startswith(prefix)))


SHARED = [{"name": "g1", "resourceClaimTemplateName": "g1"}]
RACK = {"topology": [{"key": "rack"}]}


def group(least, name="g", version="v1beta1", kind="PodGroup", meta=None, status=None, **spec):
    count = "minCount" if kind == "PodGroup" else "minGroupCount"
    spec["schedulingPolicy"] = {"basic": {}} if least is None else {"gang": {count: least}}
    header = {"apiVersion": f"scheduling.k8s.io/{version}", "kind": kind, "metadata": {"name": name} | (meta or {})}
    return header | {"spec": spec, "status": status or {}}


def composite(least, name="top", **spec):
    return group(least, name, "v1alpha3", "CompositePodGroup", **spec)


def members(count, of="g", gpus=1, **spec):
    named = {"podGroupName": of}
    return [pod(f"{of}{i}", templates=[f"g{gpus}"], schedulingGroup=named, **spec) for i in range(count)]
