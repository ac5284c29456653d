"""Kubernetes' device layer in Python.

These names are the public ones. Each is imported when first used, so that the command line starts quickly.
"""

from kubedevice.system.exports import lazy_exports

TYPE_CHECKING = False  # type checkers take it as true; importing `typing` for it would cost more than all the rest
if TYPE_CHECKING:
    from kubedevice.analysis.answers import Drain as Drain
    from kubedevice.analysis.answers import Move as Move
    from kubedevice.analysis.answers import NodesNeeded as NodesNeeded
    from kubedevice.analysis.answers import Packing as Packing
    from kubedevice.analysis.answers import Plan as Plan
    from kubedevice.analysis.answers import PodPlan as PodPlan
    from kubedevice.analysis.answers import ReleaseUsed as ReleaseUsed
    from kubedevice.analysis.answers import Room as Room
    from kubedevice.analysis.answers import Step as Step
    from kubedevice.analysis.answers import WorkloadPlan as WorkloadPlan
    from kubedevice.analysis.api import plan as plan
    from kubedevice.credentials.provider import Credentials as Credentials
    from kubedevice.credentials.provider import ImageRequest as ImageRequest
    from kubedevice.credentials.provider import provide_credentials as provide_credentials
    from kubedevice.model.problems import InputError as InputError
    from kubedevice.model.quantity import Quantity as Quantity
    from kubedevice.model.semver import Version as Version
    from kubedevice.scheduling.outcome import Verdict as Verdict
    from kubedevice.sdk.api.containers import Adjustment as Adjustment
    from kubedevice.sdk.api.containers import Container as Container
    from kubedevice.sdk.api.containers import Pod as Pod
    from kubedevice.sdk.api.controller import Controller as Controller
    from kubedevice.sdk.api.controller import Nodes as Nodes
    from kubedevice.sdk.api.controller import Pool as Pool
    from kubedevice.sdk.api.devices import Capacity as Capacity
    from kubedevice.sdk.api.devices import Counters as Counters
    from kubedevice.sdk.api.devices import Device as Device
    from kubedevice.sdk.api.devices import Health as Health
    from kubedevice.sdk.api.devices import Taint as Taint
    from kubedevice.sdk.api.driver import Driver as Driver
    from kubedevice.sdk.api.driver import HostPath as HostPath
    from kubedevice.sdk.api.edits import Condition as Condition
    from kubedevice.sdk.api.edits import DeviceNode as DeviceNode
    from kubedevice.sdk.api.edits import Edits as Edits
    from kubedevice.sdk.api.edits import Hook as Hook
    from kubedevice.sdk.api.edits import Mount as Mount
    from kubedevice.sdk.api.edits import Status as Status
    from kubedevice.sdk.api.grants import Claim as Claim
    from kubedevice.sdk.api.grants import Grant as Grant
    from kubedevice.sdk.api.node_resources import NodeResource as NodeResource
    from kubedevice.sdk.legacy.controller import ClassicController as ClassicController
    from kubedevice.simulation.headroom import Headroom as Headroom
    from kubedevice.simulation.reason import Reason as Reason
else:
    _EXPORTS = {
        "credentials.provider": ("Credentials", "ImageRequest", "provide_credentials"),
        "sdk.api.driver": ("Driver", "HostPath"),
        "sdk.api.containers": ("Adjustment", "Container", "Pod"),
        "sdk.api.controller": ("Controller", "Nodes", "Pool"),
        "sdk.api.devices": ("Capacity", "Counters", "Device", "Health", "Taint"),
        "sdk.api.edits": ("Condition", "DeviceNode", "Edits", "Hook", "Mount", "Status"),
        "sdk.api.grants": ("Claim", "Grant"),
        "sdk.api.node_resources": ("NodeResource",),
        "sdk.legacy.controller": ("ClassicController",),
        "model.quantity": ("Quantity",),
        "model.semver": ("Version",),
        "model.problems": ("InputError",),
        "simulation.headroom": ("Headroom",),
        "scheduling.outcome": ("Verdict",),
        "simulation.reason": ("Reason",),
        "analysis.answers": (
            "Drain",
            "Move",
            "NodesNeeded",
            "Packing",
            "Plan",
            "PodPlan",
            "ReleaseUsed",
            "Room",
            "Step",
            "WorkloadPlan",
        ),
        "analysis.api": ("plan",),
    }
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
