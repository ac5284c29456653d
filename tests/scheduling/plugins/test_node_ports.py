import pytest

from tests.support.manifests import node, pod, running
from tests.support.scheduling import container, fitting


def using(number=80, **port):
    return {"containers": [container(ports=[{"containerPort": number, **port}])]}


def early(sidecar, **port):
    return {"initContainers": [container("early", sidecar, ports=[{"containerPort": 8080, **port}])]}


ON_HOST = {"hostNetwork": True}
CASES = {
    "the same port": (using(hostPort=80), using(81, hostPort=80, protocol="TCP"), False),
    "another port": (using(hostPort=80), using(hostPort=81), True),
    "another protocol": (using(hostPort=80), using(hostPort=80, protocol="UDP"), True),
    "no host port": (using(), using(), True),
    "other addresses": (using(hostPort=80, hostIP="127.0.0.1"), using(hostPort=80, hostIP="127.0.0.2"), True),
    "one address and all": (using(hostPort=80, hostIP="127.0.0.1"), using(hostPort=80), False),
    "the host's network": (using(hostPort=80), using() | ON_HOST, False),
    "a sidecar": (using(hostPort=80), early(True, hostPort=80), False),
    "a sidecar's host port on the host's network": (using(hostPort=80), early(True, hostPort=80) | ON_HOST, False),
    "an init container": (using(hostPort=80), early(False, hostPort=80), True),
}


@pytest.mark.parametrize(("one", "other", "fits"), CASES.values(), ids=CASES)
def test_filter(one, other, fits):
    for old, new in ((one, other), (other, one)):
        assert bool(fitting(node(), running("old", **old), pod("new", **new))) == fits
