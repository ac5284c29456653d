"""Kubernetes' device layer in Python.

These names are the public ones. Each is imported when first used, so that the command line starts quickly.
"""

from kubedevice.system.exports import lazy_exports

TYPE_CHECKING = False  # type checkers take it as true; importing `typing` for it would cost more than all the rest
if TYPE_CHECKING:
    from kubedevice.credentials.provider import Credentials as Credentials
    from kubedevice.credentials.provider import ImageRequest as ImageRequest
    from kubedevice.credentials.provider import provide_credentials as provide_credentials
    from kubedevice.driver.base import Driver as Driver
    from kubedevice.driver.devices import Capacity as Capacity
    from kubedevice.driver.devices import Counters as Counters
    from kubedevice.driver.devices import Device as Device
    from kubedevice.driver.devices import Health as Health
    from kubedevice.driver.devices import Taint as Taint
    from kubedevice.driver.edits import Condition as Condition
    from kubedevice.driver.edits import DeviceNode as DeviceNode
    from kubedevice.driver.edits import Edits as Edits
    from kubedevice.driver.edits import Hook as Hook
    from kubedevice.driver.edits import Mount as Mount
    from kubedevice.driver.edits import Status as Status
    from kubedevice.driver.grants import Claim as Claim
    from kubedevice.driver.grants import Grant as Grant
    from kubedevice.driver.host_path import HostPath as HostPath
    from kubedevice.model.problems import InputError as InputError
    from kubedevice.model.quantity import Quantity as Quantity
    from kubedevice.model.semver import Version as Version
    from kubedevice.placement.headroom import Headroom as Headroom
    from kubedevice.placement.outcome import Verdict as Verdict
    from kubedevice.placement.why.reason import Reason as Reason
    from kubedevice.questions.answers import Plan as Plan
    from kubedevice.questions.answers import PodPlan as PodPlan
    from kubedevice.questions.api import plan as plan
else:
    _EXPORTS = {
        "credentials.provider": ("Credentials", "ImageRequest", "provide_credentials"),
        "driver.base": ("Driver",),
        "driver.devices": ("Capacity", "Counters", "Device", "Health", "Taint"),
        "driver.edits": ("Condition", "DeviceNode", "Edits", "Hook", "Mount", "Status"),
        "driver.grants": ("Claim", "Grant"),
        "driver.host_path": ("HostPath",),
        "model.quantity": ("Quantity",),
        "model.semver": ("Version",),
        "model.problems": ("InputError",),
        "placement.headroom": ("Headroom",),
        "placement.outcome": ("Verdict",),
        "placement.why.reason": ("Reason",),
        "questions.answers": ("Plan", "PodPlan"),
        "questions.api": ("plan",),
    }
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
