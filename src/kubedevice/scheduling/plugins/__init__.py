"""The scheduler's plugins, a file each, under the names that they have in kube-scheduler.

Each subclasses `interface.Plugin`. To add one, write its file and add a line to the list below.
"""

from pkgutil import resolve_name

from kubedevice.scheduling.interface import Plugin

_REGISTERED = (
    "scheduling_gates:SchedulingGates",
    "node_unschedulable:NodeUnschedulable",
    "taint_toleration:TaintToleration",
    "node_affinity:NodeAffinity",
    "node_ports:NodePorts",
    "node_resources_fit:NodeResourcesFit",
    "volume_restrictions:VolumeRestrictions",
    "node_volume_limits:NodeVolumeLimits",
    "volume_binding:VolumeBinding",
    "volume_zone:VolumeZone",
    "pod_topology_spread:PodTopologySpread",
    "inter_pod_affinity:InterPodAffinity",
    "dynamic_resources:DynamicResources",
    "balanced_allocation:NodeResourcesBalancedAllocation",
    "image_locality:ImageLocality",
    "node_declared_features:NodeDeclaredFeatures",
)

PLUGINS: tuple[type[Plugin], ...] = tuple(resolve_name(f"{__name__}.{each}") for each in _REGISTERED)
"""In kube-scheduler's order. The first that refuses a node gives its status."""
