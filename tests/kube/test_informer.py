import asyncio
import contextlib

import pytest
from aiohttp import web

from kubedevice.kube import ApiError, Informer, connect_to
from kubedevice.model.core import Node, Pod
from tests.apiserver.samples import node, pod
from tests.kube.mock import events, listing, mock_server, raw_node
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS, eventually


def label(obj):
    return obj and f"{obj.metadata.uid}@{obj.metadata.resource_version}"


def test_it_resumes_after_a_hang_up_and_lists_again_when_its_version_has_expired():
    replies = [
        listing(raw_node("same"), raw_node("changed"), raw_node("gone"), raw_node("reborn"), resourceVersion="1"),
        events(("MODIFIED", raw_node("changed", 2))),
        web.Response(text="garbage\n"),
        events(("BOOKMARK", {"metadata": {"resourceVersion": "3"}})),
        events(("ERROR", {"code": 410, "reason": "Expired"})),
        web.Response(status=503),
        listing(raw_node("same"), raw_node("changed", 4), raw_node("reborn", 5, uid="new"), resourceVersion="6"),
        events(("DELETED", raw_node("same", 7))),
    ]
    asked, changes = [], []

    async def answer(request):
        asked.append(request.query.get("resourceVersion", "list"))
        return replies.pop(0) if replies else await asyncio.Future()

    async def main():
        def on_change(old, new):
            changes.append((label(old), label(new), len(informer.objects)))

        async with mock_server(answer) as url, connect_to(url, "token") as client:
            client.timings.first_backoff = 0.001
            informer = Informer(client, Node, on_change=on_change)
            async with informer:
                assert changes == [(None, f"{name}@1", 4) for name in ("same", "changed", "gone", "reborn")]
                await eventually(lambda: len(asked) == 9)

    asyncio.run(main())
    assert asked == ["list", "1", "2", "2", "3", "list", "list", "6", "7"]
    assert changes[4:] == [
        ("changed@1", "changed@2", 4),
        ("gone@1", None, 3),
        ("reborn@1", None, 3),
        ("changed@2", "changed@4", 3),
        (None, "new@5", 3),
        ("same@1", None, 2),
    ]


@pytest.mark.parametrize("error", [KeyError("bug"), ApiError(500, "", "from the callback")])
def test_a_callbacks_exception_ends_the_block(error):
    def on_change(old, new):
        raise error

    async def main():
        async with running_api() as (_, client), Informer(client, Node, on_change=on_change):
            await client.create(node("a"))
            await asyncio.sleep(DEADLINE_SECONDS)

    with pytest.raises(type(error)) as caught:
        asyncio.run(main())
    assert caught.value is error


def test_a_failed_first_list_is_raised():
    async def main():
        async with running_api() as (_, client), Informer(client, Node, field_selector="colour=red"):
            pass

    with pytest.raises(ApiError, match="field label not supported"):
        asyncio.run(main())


def test_many_watches_leave_room_for_calls():
    async def main():
        async with (
            asyncio.timeout(DEADLINE_SECONDS),
            running_api() as (_, client),
            contextlib.AsyncExitStack() as stack,
        ):
            for index in range(120):
                last = await stack.enter_async_context(Informer(client, Pod, field_selector=f"spec.nodeName=n{index}"))
            created = await client.create(pod("a", "n119"))
            assert await last.until(lambda: last.objects) == {created.key: created}

    asyncio.run(main())
