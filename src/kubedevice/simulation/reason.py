"""One cause of a pod's trouble."""

from msgspec import Struct


class Also(str):
    """A line of a reason's details that tells of a further obstacle on the node, rather than of the reason itself."""

    __slots__ = ()

    @staticmethod
    def of(obstacle: str) -> "Also":
        return Also(f"also: {obstacle}")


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

    @property
    def also(self) -> tuple[str, ...]:
        """Those of the details that tell what else keeps the pod off that node."""
        return tuple(each for each in self.details if isinstance(each, Also))
