"""Sets as bitmasks."""

from collections.abc import Iterable, Sequence

from kubedevice.allocator.problem import members


def union(masks: Iterable[int]) -> int:
    whole = 0
    for mask in masks:
        whole |= mask
    return whole


def lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def merged(masks: Iterable[int]) -> list[int]:
    """Joins the masks that overlap, directly or through others."""
    parts: list[int] = []
    seen = 0
    for mask in dict.fromkeys(masks):
        if mask & seen:
            mask |= union([part for part in parts if part & mask])
            parts = [part for part in parts if not part & mask]
        if mask:
            parts.append(mask)
            seen |= mask
    return parts


def refined(whole: int, masks: Iterable[int]) -> list[int]:
    """Splits `whole` into the largest parts that no mask divides."""
    parts = [whole]
    for mask in set(masks):
        parts = [piece for part in parts for piece in (part & mask, part & ~mask) if piece]
    return parts


def spread(mask: int, bits: Sequence[int]) -> int:
    """The union of `bits[i]` for each member i of the mask."""
    whole = 0
    for member in members(mask):
        whole |= bits[member]
    return whole
