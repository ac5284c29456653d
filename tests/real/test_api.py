"""The scenarios that our API server passes, against the real one, and our client's TLS and paging with it."""

import asyncio

import pytest

from kubedevice.kube import connect
from kubedevice.model.slices import ResourceSlice
from tests.apiserver.samples import resource_slice
from tests.apiserver.scenarios import SCENARIOS, names, play

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", SCENARIOS)
def test_real_server(name):
    asyncio.run(play(name))


def test_a_list_is_read_page_by_page(monkeypatch):
    monkeypatch.setattr("kubedevice.kube.client.PAGE_SIZE", 2)
    expected = [f"paged-{index}" for index in range(5)]

    async def main():
        async with connect() as client:
            for name in expected:
                await client.create(resource_slice(name, driver="paged.example.com"))
            return await names(client, ResourceSlice, field_selector="spec.driver=paged.example.com")

    assert asyncio.run(main()) == expected
