"""The container runtime interface (CRI), as far as it tells which runtime runs and with which settings."""

from pathlib import Path

from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.rpc import Connection, Method

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
SERVICE = "runtime.v1.RuntimeService"
VERSION = Method.of(_schema, "Version")
STATUS = Method.of(_schema, "Status")


class RuntimeClient(Connection):
    """Asks a container runtime about itself. Calls raise WireError."""

    async def version(self, timeout: float) -> str:
        """As in a Node's `containerRuntimeVersion`, such as `containerd://1.7.24`."""
        answer = await self._call(SERVICE, VERSION, VERSION.request(), timeout)
        return f"{answer.runtime_name}://{answer.runtime_version}"

    async def config(self, timeout: float) -> str:
        """The settings that containerd runs with, in JSON. Empty for a runtime that does not tell."""
        answer = await self._call(SERVICE, STATUS, STATUS.request(verbose=True), timeout)
        return str(answer.info.get("config", ""))
