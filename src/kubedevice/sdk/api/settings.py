"""How a driver is served."""

from typing import Literal

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    api: Literal["dra", "device-plugin", "both"] = "dra"
    plugin_version: Literal["v1beta1", "v1alpha"] = "v1beta1"
    plugin_response: Literal["auto", "plain", "cdi"] = "auto"
    """`auto` answers plainly, which needs nothing of the runtime, unless the edits need CDI."""
    instance: str = ""
    """Tells this process from the one that replaces it in a rolling update: the pod's uid."""
    replaces_generic_plugin: bool = False
    """Whether generic-device-plugin's metrics are kept up, for its dashboards."""

    @property
    def serves_dra(self) -> bool:
        return self.api != "device-plugin"

    @property
    def serves_device_plugin(self) -> bool:
        return self.api != "dra"


DEFAULTS = Settings()
