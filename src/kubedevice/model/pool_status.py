"""The ResourcePoolStatusRequest of resource.k8s.io/v1alpha3, by which a user asks how full a driver's pools are."""

from kubedevice.model.meta import Condition, Object, StrictStruct
from kubedevice.model.quantity import Quantity

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000


class PoolStatusRequestSpec(StrictStruct, frozen=True):
    """A ResourcePoolStatusRequestSpec."""

    driver: str = ""
    pool_name: str | None = None
    limit: int | None = None
    default_partition_type_attribute: str | None = None


class PartitionTypeStatus(StrictStruct, frozen=True):
    """How many devices of one partition type a pool has, and how many more could be allocated."""

    attribute: str = ""
    type: str = ""
    total: int | None = None
    allocatable: int | None = None


class ShareableCapacityStatus(StrictStruct, frozen=True):
    """One capacity, summed over a pool's shareable devices."""

    name: str = ""
    total: Quantity | None = None
    consumed: Quantity | None = None
    available: Quantity | None = None


class ShareableSummary(StrictStruct, frozen=True):
    """A ShareableSummaryStatus: the state of the devices that allow multiple allocations."""

    fully_available_devices: int | None = None
    partially_available_devices: int | None = None
    capacity: tuple[ShareableCapacityStatus, ...] = ()


class PoolStatus(StrictStruct, frozen=True, kw_only=True):
    """One pool's part of the answer. A pool with a `validation_error` may have no counts."""

    driver: str = ""
    pool_name: str = ""
    generation: int
    resource_slice_count: int | None = None
    total_devices: int | None = None
    allocated_devices: int | None = None
    available_devices: int | None = None
    unavailable_devices: int | None = None
    node_name: str = ""
    validation_error: str = ""
    partition_summary: tuple[PartitionTypeStatus, ...] = ()
    shareable_summary: ShareableSummary | None = None


class PoolStatusRequestStatus(StrictStruct, frozen=True):
    """A ResourcePoolStatusRequestStatus. `pool_count` also counts the pools that the limit cut off."""

    pool_count: int | None = None
    pools: tuple[PoolStatus, ...] = ()
    conditions: tuple[Condition, ...] = ()


class ResourcePoolStatusRequest(Object, frozen=True):
    """A ResourcePoolStatusRequest, which a controller answers once."""

    spec: PoolStatusRequestSpec = PoolStatusRequestSpec()
    status: PoolStatusRequestStatus | None = None
