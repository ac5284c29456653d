"""The rows that the alpha kinds add to the table of kinds."""

from kubedevice.model.kinds import RESOURCE_GROUP, Kind
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.scheduling import PodSchedulingContext
from kubedevice.model.meta import Object


def _of_1_30(object_type: type[Object], plural: str, namespaced: bool) -> Kind:
    return Kind(object_type, RESOURCE_GROUP, ("v1alpha2",), plural, namespaced)


KINDS = (
    _of_1_30(v1alpha2.ResourceClass, "resourceclasses", namespaced=False),
    _of_1_30(v1alpha2.ResourceClaim, "resourceclaims", namespaced=True),
    _of_1_30(v1alpha2.ResourceClaimTemplate, "resourceclaimtemplates", namespaced=True),
    _of_1_30(v1alpha2.ResourceClaimParameters, "resourceclaimparameters", namespaced=True),
    _of_1_30(v1alpha2.ResourceClassParameters, "resourceclassparameters", namespaced=True),
    _of_1_30(v1alpha2.ResourceSlice, "resourceslices", namespaced=False),
    _of_1_30(v1alpha2.NodeResourceSlice, "noderesourceslices", namespaced=False),
    Kind(PodSchedulingContext, RESOURCE_GROUP, ("v1alpha3", "v1alpha2"), "podschedulingcontexts", namespaced=True),
)
BY_TYPE = {kind.type: kind for kind in KINDS}
SERVED = {(kind.api_version(version), kind.name): kind for kind in KINDS for version in kind.versions}
READ_FOR_PLANNING = [kind.type for kind in KINDS if kind.type not in (v1alpha2.NodeResourceSlice, PodSchedulingContext)]
