import pytest

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import decode
from kubedevice.model.core import Pod
from kubedevice.model.holders import HolderIndex
from tests.support.manifests import holding, running

KEY = ("default", "c")
IN_DEFAULT = {"namespace": "default"}


def index_of(reserved_for="", pods=(), earlier=""):
    claim = decode(ResourceClaim, holding("c", "gpu-0", "gpu-1", meta=IN_DEFAULT, reserved_for=reserved_for))
    return HolderIndex({KEY: claim}, pods, {KEY: list(earlier)})


def pod(name, **more):
    return decode(Pod, running(name, meta=IN_DEFAULT, **more))


CASES = {
    "nobody": (index_of(), "", ""),
    "reserved": (index_of("pq"), "pq", "pq"),
    "reserved only earlier": (index_of(earlier="p"), "p", "p"),
    "reserved for another since": (index_of("q", earlier="p"), "q", "pq"),
    "named by bound pods": (index_of("q", [pod("p", claims=["c"]), pod("q", claims=["c"]), pod("r")]), "q", "qp"),
    "by a finished pod": (index_of("pq", [pod("p", phase="Failed", claims=["c"])]), "pq", "q"),
}


@pytest.mark.parametrize(("index", "reserved_for", "pods"), CASES.values(), ids=CASES)
def test_the_pods_of_a_claim(index, reserved_for, pods):
    assert (list(index.reserved_for(KEY)), index.pods_of(KEY)) == (list(reserved_for), tuple(pods))


def test_an_unknown_claim_has_no_devices():
    assert [each.device for each in index_of().devices_of(("default", "unknown"), KEY)] == ["gpu-0", "gpu-1"]
