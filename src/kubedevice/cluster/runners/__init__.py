"""TODO

What the embedded cluster needs of a driver, however it is run.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

Api = Literal["dra", "device-plugin", "both"]


class DriverNode(NamedTuple):
    """A node, as a driver sees it. Only text, so that it can be sent to another process."""

    node_name: str
    root: str
    kubeconfig: str
    boot_id: str
    api: Api


class Runner(Protocol):
    """One driver, on all of its nodes. Starting raises InputError."""

    spec: str
    name: str
    """Known after `load`, or for a program, once it has registered."""
    classes: Mapping[str, str]
    extended_resources: Mapping[str, str]
    """By class."""

    async def load(self, timeout: float) -> None:
        """Also after `stop`, to start afresh."""

    async def serve(self, sites: Sequence[DriverNode], timeout: float) -> Collection[str]:
        """Returns the names that it will register under. A program's are not known."""

    async def release(self, timeout: float) -> None:
        """Unprepares what it holds through the device plugin API, which would otherwise take it some seconds."""

    async def ending(self, wait: float = 0) -> str:
        """How it ended, as in `was ended by SIGSEGV`. Empty if it still runs after `wait` seconds."""

    async def stop(self) -> None: ...
