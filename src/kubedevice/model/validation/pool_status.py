"""Validation of a ResourcePoolStatusRequest."""

from kubedevice.model import names
from kubedevice.model.pool_status import MAX_LIMIT, PoolStatus, ResourcePoolStatusRequest
from kubedevice.model.problems import FieldPath, invalid, required, too_long
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems


def request(obj: ResourcePoolStatusRequest) -> Problems:
    spec = obj.spec
    yield from rules.name(("spec", "driver"), spec.driver, names.driver_name)
    if spec.pool_name is not None:
        yield from rules.name(("spec", "poolName"), spec.pool_name, names.pool_name)
    if spec.limit is not None and not 1 <= spec.limit <= MAX_LIMIT:
        yield invalid(("spec", "limit"), spec.limit, f"must be from 1 to {MAX_LIMIT}")
    if (attribute := spec.default_partition_type_attribute) is not None:
        yield from rules.name(("spec", "defaultPartitionTypeAttribute"), attribute, names.full_attribute_name)
    if not (status := obj.status):
        return
    if status.pool_count is None:
        yield required(("status", "poolCount"))
    yield from rules.at_least(("status", "poolCount"), status.pool_count or 0, 0)
    yield from rules.at_most(("status", "conditions"), status.conditions, 10)
    yield from rules.at_most(("status", "pools"), status.pools, MAX_LIMIT)
    for index, pool in enumerate(status.pools):
        yield from _pool(("status", "pools", index), pool)


def request_update(old: ResourcePoolStatusRequest, new: ResourcePoolStatusRequest) -> Problems:
    yield from rules.immutable(("spec",), old.spec, new.spec)
    if old.status:
        yield from rules.immutable(("status",), old.status, new.status)


def _pool(path: FieldPath, pool: PoolStatus) -> Problems:
    yield from rules.name((*path, "driver"), pool.driver, names.driver_name)
    yield from rules.name((*path, "poolName"), pool.pool_name, names.pool_name)
    yield from rules.optional_name((*path, "nodeName"), pool.node_name, names.dns_subdomain)
    counts = {
        "generation": pool.generation,
        "totalDevices": pool.total_devices,
        "allocatedDevices": pool.allocated_devices,
        "availableDevices": pool.available_devices,
        "unavailableDevices": pool.unavailable_devices,
    }
    for field, count in counts.items():
        yield from rules.at_least((*path, field), count or 0, 0)
    if pool.resource_slice_count is not None:
        yield from rules.at_least((*path, "resourceSliceCount"), pool.resource_slice_count, 1)
    if len(pool.validation_error.encode()) > 256:
        yield too_long((*path, "validationError"), 256)
    yield from rules.at_most((*path, "partitionSummary"), pool.partition_summary, 32)
