import asyncio
from pathlib import Path

import grpc
import pytest

from kubedevice.model.releases import RELEASES
from kubedevice.wire.dra import VERSIONS, DraClient, dra_services
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import ClaimRef, ClaimResult, ResponseDevice, WireError
from tests.support.node import short_directory

CLAIMS = [ClaimRef(namespace="n", name="good", uid="1"), ClaimRef(namespace="n", name="bad", uid="2")]
DEVICE = ResponseDevice(pool="p", device="d", requests=("r",), cdi_ids=("c",), share_id="s")


class Handler:
    async def prepare(self, claims):
        return {each.uid: ClaimResult((DEVICE,)) if each.name == "good" else ClaimResult(error="no") for each in claims}

    async def unprepare(self, claims):
        return {each.uid: ClaimResult(error="" if each.name == "good" else str(each)) for each in claims}


def against(served, test):
    async def main(path):
        async with serving([path], dra_services(Handler(), served)):
            return await test(path)

    with short_directory() as directory:
        return asyncio.run(main(directory / "dra.sock"))


@pytest.mark.parametrize(
    ("release", "advertised", "version"),
    [
        (34, VERSIONS, "v1.DRAPlugin"),
        (34, ["1.0.0", "v1beta1.DRAPlugin", "v1.DRAPlugin"], "v1beta1.DRAPlugin"),
        (33, VERSIONS, "v1beta1.DRAPlugin"),
        (32, ["v1alpha3.NodeService"], "1.0.0"),
        (31, VERSIONS, "1.0.0"),
    ],
)
def test_the_client_speaks_what_a_kubelet_of_the_release_would(release, advertised, version):
    async def test(path):
        async with DraClient(path, advertised, RELEASES[release]) as client:
            assert await client.prepare(CLAIMS) == {"1": ClaimResult((DEVICE,)), "2": ClaimResult(error="no")}
            assert await client.unprepare(CLAIMS) == {"1": ClaimResult(), "2": ClaimResult(error="n/bad")}

    against([version], test)


@pytest.mark.parametrize(
    "service", [*(f"k8s.io.kubelet.pkg.apis.dra.{each}.DRAPlugin" for each in ("v1", "v1beta1")), "v1alpha3.Node"]
)
def test_the_bytes_on_the_wire(service):
    async def test(path):
        async with grpc.aio.insecure_channel(f"unix:{path}") as channel:
            method = channel.unary_unary(f"/{service}/NodePrepareResources")
            return await method(b"\x0a\x0c" + b"\x0a\x01n" + b"\x12\x011" + b"\x1a\x04good")

    device = b"\x0a\x01r" + b"\x12\x01p" + b"\x1a\x01d" + b"\x22\x01c" + b"\x2a\x01s"
    assert against(VERSIONS, test) == b"\x0a\x16" + b"\x0a\x011" + b"\x12\x11" + b"\x0a\x0f" + device


def test_a_version_that_is_advertised_but_not_served():
    async def test(path):
        async with DraClient(path) as client:
            await client.prepare(CLAIMS)

    with pytest.raises(WireError, match="UNIMPLEMENTED"):
        against(["v1beta1.DRAPlugin"], test)


@pytest.mark.parametrize(
    ("release", "advertised", "message"),
    [
        (34, ["1.0.0"], "supports 1.0.0, but one of"),
        (32, [], "supports no version"),
        (31, ["v1.DRAPlugin"], "such as 1.0.0"),
        (30, VERSIONS, "1.30 is not supported"),
    ],
)
def test_no_common_version(release, advertised, message):
    with pytest.raises(WireError, match=message):
        DraClient(Path("/unused"), advertised, RELEASES[release])
