"""Acts on hardware faults in a cluster: the table of `faults show`, and the controller of `faults watch`.

`informers` watches reports, nodes, slices and our own rules, and queues each node that has news. `controller` decides
on that node's taints with `kubedevice.faults`, within the eviction budget, and `writer` writes them. `daemon` adds
leader election, probes and metrics.
"""

from kubedevice.system.exports import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kubedevice.remedy.informers import ReportFeed as ReportFeed
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, {"informers": ("ReportFeed",)})
