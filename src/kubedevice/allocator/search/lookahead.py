"""Rules out many of a task's devices at once: those that no matching gives it."""

from kubedevice.allocator.search.device_bounds import attainable_devices
from kubedevice.allocator.search.group_bounds import attainable_values
from kubedevice.allocator.search.narrowing import Narrowing
from kubedevice.allocator.search.situation import Situation
from kubedevice.allocator.search.tables import Tables


def worth_trying(tables: Tables, narrowing: Narrowing, situation: Situation) -> int:
    """For the first task, which has one way left."""
    if (tight := narrowing.tightened(situation)) is None:
        return 0
    return attainable_devices(tables, tight.tasks) & attainable_values(tables, tight.tasks)
