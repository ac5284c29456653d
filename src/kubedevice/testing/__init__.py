"""An embedded cluster for a driver's tests. docs/guide/testing.md has examples.

With kubedevice installed, pytest has the fixtures `cluster` and `async_cluster`. The cluster runs in a thread of its
own, to which `blocking` hands each of the `operations`.

These names are public. Each is imported when first used, since pytest loads this package in every run.
"""

from kubedevice.system.exports import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kubedevice.testing.blocking import AsyncCluster as AsyncCluster
    from kubedevice.testing.blocking import Cluster as Cluster
    from kubedevice.testing.reports import clusterd_reports as clusterd_reports
    from kubedevice.testing.reports import device_report as device_report
    from kubedevice.testing.reports import node_report as node_report
    from kubedevice.testing.reports import tor_topology as tor_topology
    from kubedevice.testing.results import Container as Container
    from kubedevice.testing.results import PodFailed as PodFailed
    from kubedevice.testing.results import RunningPod as RunningPod
else:
    _EXPORTS = {
        "blocking": ("AsyncCluster", "Cluster"),
        "reports": ("clusterd_reports", "device_report", "node_report", "tor_topology"),
        "results": ("Container", "PodFailed", "RunningPod"),
    }
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
