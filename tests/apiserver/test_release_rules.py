"""The embedded API server has the limits and layouts of its release. tests/model/validation has the table's rules."""

import pytest

from kubedevice.cel import check_selector
from kubedevice.model.configuration import DEFAULT, configure
from kubedevice.model.kinds import SERVED
from kubedevice.model.releases import RELEASES
from tests.apiserver.raw_api import in_loop, serving
from tests.model.validation.release_cases import BY_RELEASE
from tests.support.manifests import pod


async def refused(configuration):
    """The names of the rows that it refuses."""
    found = []
    async with serving(configuration=configuration, check_selector=check_selector) as api:
        for name, (raw, _, _) in BY_RELEASE.items():
            kind = SERVED[raw["apiVersion"], raw["kind"]]
            path = f"/apis/{raw['apiVersion']}{'/namespaces/default' if kind.namespaced else ''}/{kind.plural}"
            reply = await api.send("POST", f"{path}?dryRun=All&fieldValidation=Strict", raw)
            assert reply.code in (201, 400, 422), (name, reply.body)
            found += [name] * (reply.code != 201)
    return found


@pytest.mark.parametrize("minor", range(34, 39))
@in_loop
async def test_a_named_release_refuses_what_its_server_does(minor):
    configuration = configure(RELEASES[minor], "AllAlpha=true,AllBeta=true", "api/all=true")
    assert await refused(configuration) == [name for name, (_, refusing, _) in BY_RELEASE.items() if minor in refusing]


@in_loop
async def test_without_a_release_it_takes_what_any_release_does():
    assert await refused(DEFAULT) == []


@pytest.mark.parametrize(("gates", "code"), [("", 422), ("TaintTolerationComparisonOperators=true", 201)])
@in_loop
async def test_a_comparing_toleration_needs_its_gate(gates, code):
    comparing = pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": "900"}])
    async with serving(configuration=configure(RELEASES[36], gates)) as api:
        assert (await api.send("POST", "/api/v1/namespaces/default/pods", comparing)).code == code
