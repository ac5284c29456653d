"""One cause of a pod's trouble."""

from msgspec import Struct


class Reason(Struct, frozen=True):
    """One cause of a pod's trouble, with the nodes where it holds and the changes that would end it."""

    code: str
    """Stable, for programs."""
    message: str
    nodes: tuple[str, ...] = ()
    """Where it holds, the nearest miss first. Empty for a cause that has nothing to do with nodes."""
    fixes: tuple[str, ...] = ()
    """Each is enough by itself: the pod was placed again with it, and fitted."""
    details: tuple[str, ...] = ()
    """Lines about the first of the nodes."""
    also: tuple[str, ...] = ()
    """Those of the details that tell what else keeps the pod off that node."""
