"""How a driver is served."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct


@dataclass(kw_only=True, slots=True, eq=False)
class Timings:
    """The waits of a served driver that tests shorten, in seconds. Each is read whenever it is needed."""

    gc_interval: float = 600.0
    health_answer: float = 5.0
    """For `health` to answer, after which the device is unknown."""
    health_slot: float = 0.25
    """A `health` call that takes longer makes room for the next, so that one hung card hides no other's fault."""

    # DRA
    health_resend: float = 10.0
    """The kubelet takes a device that was not mentioned for 30 s as unknown."""
    socket_check: float = 3.0
    socket_check_in_update: float = 0.1
    """The same while another instance is there."""
    registration_retry: float = 2.0
    reregistration: float = 5.0
    """For a kubelet that has wiped the slices to register the driver again."""
    wipe_lag: float = 1.0
    """A registration this long before a wipe counts as that of the kubelet that wiped."""
    release_check: float = 30.0
    """Between looks at the API server's release."""
    features_fresh: float = 5.0
    """For how long the server's word on its features is good enough for a write."""
    unready_after: float = 10.0
    """Of failing to publish, before the readiness probe says so."""
    bind_wait: float = 30.0
    """For a controller to bind a device that the kubelet asks for. The kubelet's own deadline is 45 s."""
    bind_retry_wait: float = 3.0
    """The same once `bind` has failed. The controller's next tries come at once, and the kubelet's in a minute."""

    nri_retry: float = 0.5
    nri_wait: float = 5.0
    """For the runtime's NRI socket to answer, before a prepare fails."""
    sandbox_grace: float = 3.0
    """At the driver's end, for the sandboxes of the claims that it has just prepared."""
    sandbox_check: float = 5.0
    """Between looks for sandboxes that have ended unannounced, and between tries of what has failed."""

    # The device plugin API
    kubelet_poll: float = 1.0
    list_burst: float = 0.1
    """Changes within this time go out as one list, whose cost grows with the devices."""
    allocate: float = 30.0
    """The kubelet sets no deadline for Allocate, and admits no other pod while it waits."""
    unprepare: float = 10.0
    """Until then a pod waits for the device. Withholding it sooner would fail pods that are already on their way."""
    admission: float = 10.0
    """The longest that a kubelet is taken to need between two Allocate calls for one pod."""
    recording: float = 1.0
    """The longest that it is taken to need to note an answer."""
    pod_sync: float = 2.0
    """After its first pod, the time in which a kubelet learns of the others."""
    reconcile_idle: float = 30.0
    reconcile_busy: float = 2.0
    reconcile_after_allocate: float = 0.3
    checkpoint_refresh: float = 15.0
    """Between requests for the kubelet's checkpoint while nothing seems to change. Each costs it a disk write."""
    orphan: float = 600.0
    """Until another process's resource counts as abandoned. Longer than the kubelet's longest restart back-off."""


class Settings(Struct, frozen=True, kw_only=True):
    """The choices of whoever serves a driver, mostly the flags of `serve`."""

    api: Literal["dra", "device-plugin", "both"] = "dra"
    plugin_version: Literal["v1beta1", "v1alpha"] = "v1beta1"
    plugin_response: Literal["auto", "plain", "cdi"] = "auto"
    """`auto` answers plainly, which needs nothing of the runtime, unless the edits need CDI."""
    instance: str = ""
    """Tells this process from the one that replaces it in a rolling update: the pod's uid."""
    replaces_generic_plugin: bool = False
    """Whether generic-device-plugin's metrics are kept up, for its dashboards."""
    has_controller: bool = False
    """Whether a Controller came with the driver, so that the node may hold its attachments."""
    timings: Timings = Timings()
    """All settings without their own share this one."""

    @property
    def serves_dra(self) -> bool:
        return self.api != "device-plugin"

    @property
    def serves_device_plugin(self) -> bool:
        return self.api != "dra"


DEFAULTS = Settings()
