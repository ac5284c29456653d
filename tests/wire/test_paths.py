from pathlib import Path

import pytest

from kubedevice.wire.paths import NodePaths, fits_socket
from tests.support.node import short_directory

UID = "0b6b3f0e-7c5d-4a53-9a57-1f6a3c1d2e4f"


def sockets(paths, driver, instance):
    tag = paths.instance_tag(driver, instance)
    return paths.registration_socket(driver, tag), paths.dra_socket(driver, tag)


def test_the_customary_names():
    assert sockets(NodePaths(), "gpu.example.com", UID) == (
        Path(f"/var/lib/kubelet/plugins_registry/gpu.example.com-{UID}-reg.sock"),
        Path(f"/var/lib/kubelet/plugins/gpu.example.com/dra-{UID}.sock"),
    )


@pytest.mark.parametrize("instance", ["", UID, "../../x", "x" * 300])
@pytest.mark.parametrize("length", [1, 27, 28, 50, 63])
@pytest.mark.parametrize("below", ["", "var/snap/microk8s/common/var/lib/kubelet"])
def test_any_instance_has_sockets_that_fit_and_is_found_by_them(below, length, instance):
    with short_directory() as directory:
        paths, driver = NodePaths.under(directory / below), "d" * length
        registration, endpoint = sockets(paths, driver, instance)
        assert fits_socket(registration)
        assert fits_socket(endpoint)
        assert registration.parent == paths.registry
        assert not {registration, endpoint} & {*sockets(paths, driver, "other")}
        endpoint.parent.mkdir(parents=True)
        endpoint.touch()
        assert paths.instance_tags(driver) == {paths.instance_tag(driver, instance)}
