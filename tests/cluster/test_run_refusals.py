import asyncio

import pytest

from kubedevice.cluster.embedded import Options
from kubedevice.cluster.run import run_pods
from kubedevice.kube import Client
from kubedevice.kube.errors import from_status
from tests.support.manifests import device_class, gpus, node, pod, resource_slice, scenario_of, template, wish


@pytest.mark.parametrize(("call", "code"), [("create", 403), ("create", 404), ("update_status", 400), ("bind", 403)])
def test_a_lasting_refusal_becomes_the_pods_verdict(monkeypatch, call, code):
    async def refuse(*_, **__):
        raise from_status({"code": code, "message": "not today"})

    monkeypatch.setattr(Client, call, refuse)
    world = node(), device_class(), resource_slice(gpus(1)), template("t", wish()), pod("p", templates=["t"])
    [(outcome, _)] = asyncio.run(run_pods(scenario_of(*world), [], None, Options(), print)).pods.values()
    assert (outcome.verdict, outcome.message) == ("error", "the API server refuses what the pod needs: not today")
