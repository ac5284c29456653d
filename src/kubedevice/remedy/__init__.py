"""Hardware faults on a cluster: the table of `faults show`, and the controller of `faults watch`."""

from kubedevice.system.exports import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kubedevice.remedy.informers import ReportFeed as ReportFeed
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, {"informers": ("ReportFeed",)})
