"""The names under which a controller's devices are published, where each needs a pool to itself.

Drivers, records and the guard against doubling go by the controller's own name for the pool, which never changes.
"""

_MARK = ".per-device"


def single_device_pool(pool: str, device: str) -> str:
    return f"{pool}/{device}{_MARK}"


def own_pool(published: str) -> str:
    """The name that `discover` gave."""
    return (published.endswith(_MARK) and published.rpartition("/")[0]) or published


def name_if_other(published: str) -> str:
    """For `Grant.published_pool`."""
    return "" if own_pool(published) == published else published
