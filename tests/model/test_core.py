import pytest

from kubedevice.model.core import Pod, PodClaim, PodClaimStatus, PodStatus, Taint, Toleration


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration("heat", value="5"), True),
        (Toleration("heat", "Equal", "6"), False),
        (Toleration("cold", "Exists"), False),
        (Toleration("heat", "Exists", effect="NoExecute"), False),
        (Toleration("heat", "Exists", effect="NoSchedule"), True),
        (Toleration("heat", "Gt", "4"), True),
        (Toleration("heat", "Lt", "5"), False),
    ],
)
def test_toleration(toleration, expected):
    assert toleration.tolerates(Taint("heat", "5", "NoSchedule")) is expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [(PodClaim("a", "mine"), "mine"), (PodClaim("a"), "made"), (PodClaim("b"), ""), (PodClaim("c"), None)],
)
def test_claim_name(entry, expected):
    pod = Pod(status=PodStatus(resource_claim_statuses=(PodClaimStatus("a", "made"), PodClaimStatus("b"))))
    assert pod.claim_name(entry) == expected
