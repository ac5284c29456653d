"""Custom kinds under `--live` and in a dump. The embedded API server has none, so they are added in the client."""

import asyncio
import json
from pathlib import Path

import pytest
import yaml

import kubedevice
from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.inputs import gather
from kubedevice.analysis.live import read_cluster
from kubedevice.kube import ApiError, Client, Forbidden
from kubedevice.manifests.sources import files_of
from kubedevice.model.custom_fields import unknown_custom_fields
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.kinds import find_custom_kind, kind_of
from tests.model.custom import operator_cases
from tests.simulation.gangs import kai_cases, volcano_cases
from tests.support.api import running_api
from tests.support.dumps import redumped
from tests.support.jobs import gpu_nodes, jobset, lws, pod_template, replicated, runtime, stored, trainjob

SECRET = "hunter2"


def answers(tmp_path, monkeypatch, installed, asked, error=None):
    """The answer for a manifest from the cluster, which must equal that from its dump, and the dump."""
    objects = [each.object for each in gather(files_of(map(stored, installed)), None, None).written()]
    real_list = Client.list

    async def api_versions(self):
        return {kind_of(type(each)).api_version() for each in objects}

    async def listed(self, kind, namespace=""):
        if not issubclass(kind, CustomObject):
            return await real_list(self, kind, namespace)
        if error:
            raise error
        return [each for each in objects if type(each) is kind]

    monkeypatch.setattr(Client, "api_versions", api_versions)
    monkeypatch.setattr(Client, "list", listed)

    async def scenario():
        async with running_api() as (server, _):
            for each in gpu_nodes("a", "a"):
                server.restore(each)
            server.write_kubeconfig(path := tmp_path / "kubeconfig")
            live = await asyncio.to_thread(kubedevice.plan, [asked], live=True, kubeconfig=path)
            return live, await asyncio.to_thread(read_cluster, path, None, "default")

    live, listing = asyncio.run(scenario())
    dump = {"apiVersion": "v1", "kind": "List", "items": list(dump_items(listing, "salt"))}
    assert kubedevice.plan([dump, asked]).workloads == live.workloads
    return live.workloads[0], json.dumps(dump)


@pytest.mark.parametrize(
    ("installed", "error", "verdict", "says"),
    [
        ([runtime()], None, "fits", ""),
        ([], None, "does-not-fit", "there is no ClusterTrainingRuntime"),
        ([runtime()], Forbidden(403, "Forbidden", "no"), "undecided", "may not list clustertrainingruntimes"),
        ([runtime()], ApiError(500, "InternalError", "no"), "undecided", "failed to list clustertrainingruntimes"),
    ],
)
def test_the_runtime_comes_from_the_cluster(tmp_path, monkeypatch, installed, error, verdict, says):
    answer, _ = answers(tmp_path, monkeypatch, installed, trainjob(), error)
    assert answer.verdict == verdict
    assert says in answer.message


def private(argument=SECRET):
    template = pod_template() | {"metadata": {"annotations": {"note": SECRET}}}
    template["spec"]["containers"][0] |= {"env": [{"name": "A", "value": SECRET}], "args": [argument]}
    return template


@pytest.mark.parametrize(("argument", "verdict"), [(SECRET, "fits"), ("other", "undecided")])
def test_a_dump_hides_what_is_private_and_still_shows_an_edit(tmp_path, monkeypatch, argument, verdict):
    trainer = {"command": [SECRET], "env": [{"name": "A", "value": SECRET}]}
    others = [jobset(replicated(template=private()), name="other"), trainjob(trainer=trainer), runtime()]
    installed = [lws(template=private(), meta={"annotations": {"note": SECRET}}), *others]
    answer, dump = answers(tmp_path, monkeypatch, installed, lws(template=private(argument)))
    assert answer.verdict == verdict
    assert SECRET not in dump


def test_a_dump_prints_no_field_that_reading_it_would_not_know():
    cases = [
        *operator_cases.CASES.values(),
        *(x[0] for x in (*kai_cases.CASES.values(), *volcano_cases.CASES.values())),
    ]
    files = sorted((Path(__file__).parents[1] / "cases").glob("k*/*.yaml"))
    objects = [
        *(x for each in cases for x in each),
        *(x for y in files for x in yaml.safe_load_all(y.read_text()) if x),
    ]
    custom = {json.dumps(each) for each in objects if find_custom_kind(each["apiVersion"], each["kind"])}
    assert len(custom) > 200
    for text in sorted(custom):
        [item] = (each for each in redumped(json.loads(text))["items"][1:] if each["kind"] != "Namespace")
        assert not list(unknown_custom_fields(find_custom_kind(item["apiVersion"], item["kind"]).type, item)), text
