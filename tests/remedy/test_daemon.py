import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kubedevice.kube import ApiError
from kubedevice.model.problems import InputError
from kubedevice.remedy import daemon
from kubedevice.remedy.informers import Timings
from tests.support.api import running_api


def test_a_leader_outlasts_a_busy_server_but_not_a_refusal(monkeypatch):
    errors = [ApiError(503, "", "starting"), ApiError(403, "", "forbidden")]

    async def run():
        raise errors.pop(0)

    async def main():
        async with running_api() as (_, client):
            monkeypatch.setattr(daemon, "connect", lambda *_: nullcontext(client))
            options = daemon.Options(None, None, "default", None)
            await daemon.watch(options, lambda _: SimpleNamespace(run=run), Timings(restart=0))

    with pytest.raises(InputError, match="forbidden"):
        asyncio.run(main())
