import asyncio

import pytest

from kubedevice.kube import NotFound
from kubedevice.kube.config_maps import create_or_update, is_changed, merge, read_with_retry
from kubedevice.model.core import ConfigMap
from kubedevice.model.meta import ObjectMeta
from tests.support.api import running_api


def shared(**data):
    return ConfigMap(ObjectMeta("shared", namespace="default"), data=data)


def test_writers_that_merge_at_once_lose_nothing():
    async def main():
        async with running_api() as (_, client):
            await asyncio.gather(*(merge(client, shared(**{f"key-{i}": "x"})) for i in range(12)))
            assert len((await read_with_retry(client, "default", "shared")).data) == 12

    asyncio.run(main())


def test_an_update_replaces_and_is_skipped_when_nothing_changes():
    async def main():
        async with running_api() as (_, client):
            with pytest.raises(NotFound):
                await read_with_retry(client, "default", "shared")
            assert await is_changed(client, shared(a="1"))
            first = await create_or_update(client, shared(a="1"))
            assert not await is_changed(client, shared(a="1"))
            assert await create_or_update(client, shared(a="1")) == first
            assert (await create_or_update(client, shared(b="2"))).data == {"b": "2"}

    asyncio.run(main())
