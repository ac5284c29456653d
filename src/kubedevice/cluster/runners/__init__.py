"""The ways to run a driver on an embedded cluster. Each is a `Runner`.

`process` runs a Python driver in a child process, whose side is `process_main`. `in_process` runs one on the current
event loop, in that child or in a test. `command` runs a program in any language.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

Api = Literal["dra", "device-plugin", "both"]


class DriverNode(NamedTuple):
    """A node, as a driver sees it. Only text, so that it can be sent to another process."""

    node_name: str
    root: str
    kubeconfig: str
    boot_id: str
    api: Api


class Runner(ABC):
    """Runs one driver on all of its nodes, and its controller once. Starting raises InputError."""

    spec: str
    name: str = ""
    """Known after `load`, or for a program, once it has registered."""
    classes: Mapping[str, str] = {}
    extended_resources: Mapping[str, str] = {}
    """By class."""
    has_driver: bool = True
    has_controller: bool = False
    binds: bool = False
    """Whether its controller attaches devices to nodes."""

    async def load(self, timeout: float) -> None:
        """Does what must come before `serve`, also after `stop`."""
        return

    @abstractmethod
    async def serve(self, nodes: Sequence[DriverNode], timeout: float) -> Collection[str]:
        """Starts the driver on the nodes, and returns the names that it will register under, if they are known."""

    async def release(self, timeout: float) -> None:
        """Unprepares what it holds through the device plugin API, which would otherwise take it some seconds."""
        return

    async def ending(self, wait: float = 0) -> str:
        """Says how the driver ended, as in `was ended by SIGSEGV`, or nothing if it still runs after `wait` seconds."""
        return ""

    @abstractmethod
    async def stop(self) -> None: ...
