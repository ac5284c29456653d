import pytest

from kubedevice.kubelet.dra import ClaimError, claim_names, obstacle_to_use
from kubedevice.model.claims import Allocation, ClaimStatus, Consumer, ResourceClaim
from kubedevice.model.core import ExtendedResourceClaimStatus, Pod, PodClaim, PodClaimStatus, PodSpec, PodStatus
from kubedevice.model.meta import ObjectMeta, OwnerReference

RESERVED = ClaimStatus(Allocation(), (Consumer(uid="pod"),))


def test_a_pods_claims_are_named_made_from_templates_or_for_extended_resources():
    spec = PodSpec(resource_claims=(PodClaim("a", "named"), PodClaim("b", "", "t"), PodClaim("needless", "", "t")))
    status = PodStatus(
        resource_claim_statuses=(PodClaimStatus("b", "made"), PodClaimStatus("needless")),
        extended_resource_claim_status=ExtendedResourceClaimStatus(resource_claim_name="extended"),
    )
    assert claim_names(Pod(spec=spec, status=status)) == {"named": False, "made": True, "extended": False}
    with pytest.raises(ClaimError, match='"b" is yet to be made'):
        claim_names(Pod(spec=spec))


@pytest.mark.parametrize(
    ("owner", "status", "from_template", "obstacle"),
    [
        (OwnerReference(uid="pod", controller=True), RESERVED, True, ""),
        (OwnerReference(uid="other", controller=True), RESERVED, False, ""),
        (OwnerReference(uid="other", controller=True), RESERVED, True, "was not made for this pod"),
        (OwnerReference(uid="pod"), RESERVED, True, "was not made for this pod"),
        (OwnerReference(), ClaimStatus(), False, "is not allocated"),
        (OwnerReference(), ClaimStatus(Allocation()), False, "is not reserved for this pod"),
    ],
)
def test_what_keeps_a_pod_from_using_a_claim(owner, status, from_template, obstacle):
    claim = ResourceClaim(ObjectMeta(owner_references=(owner,)), status=status)
    assert obstacle_to_use(claim, Pod(ObjectMeta(uid="pod")), from_template).partition(",")[0] == obstacle
