"""Plugin registration: the plugin serves, and the kubelet calls each socket that it finds in its registry."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.rpc import Connection, Method, Service
from kubedevice.wire.values import PluginInfo

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_SERVICE = "pluginregistration.Registration"
_GET_INFO = Method("GetInfo", _schema.message("InfoRequest"), _schema.message("PluginInfo"))
_NOTIFY = Method(
    "NotifyRegistrationStatus", _schema.message("RegistrationStatus"), _schema.message("RegistrationStatusResponse")
)


def registration_service(info: PluginInfo, on_status: Callable[[str | None], None]) -> Service:
    """`on_status` gets the kubelet's reason for a refusal, or None once registered."""

    async def get_info(_request: Any) -> Any:
        return _GET_INFO.response(
            type=info.type, name=info.name, endpoint=info.endpoint, supported_versions=info.supported_versions
        )

    async def notify(status: Any) -> Any:
        on_status(None if status.plugin_registered else status.error)
        return _NOTIFY.response()

    return Service(_SERVICE, {_GET_INFO: get_info, _NOTIFY: notify})


class RegistrationClient(Connection):
    """The kubelet's side, by default with the kubelet's deadlines. Calls raise WireError."""

    async def get_info(self, timeout: float = 1) -> PluginInfo:
        info = await self._call(_SERVICE, _GET_INFO, _GET_INFO.request(), timeout)
        return PluginInfo(info.type, info.name, info.endpoint, tuple(info.supported_versions))

    async def notify(self, refusal: str | None = None, timeout: float = 5) -> None:
        """Tell the plugin that it is registered, or why it is not."""
        status = _NOTIFY.request(plugin_registered=refusal is None, error=refusal or "")
        await self._call(_SERVICE, _NOTIFY, status, timeout)
