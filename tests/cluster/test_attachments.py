"""A controller under `run` and `cluster`."""

import asyncio
import signal
from dataclasses import replace

import pytest

from kubedevice.cluster.embedded import Options
from kubedevice.cluster.run import run_pods
from kubedevice.cluster.runners.in_process import InProcess
from kubedevice.cluster.session import running_cluster, supervising
from kubedevice.drivers.lookup import find_classes
from kubedevice.model.claims import ResourceClaimTemplate
from kubedevice.model.configuration import UNNAMED, configuration_of
from kubedevice.model.core import Pod
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES
from kubedevice.simulation.scenario import DEFAULT_NODE
from tests.support.array import ARRAY, CONTROLLER, array, diary, life_of
from tests.support.manifests import claim, holding, node, pod, running, scenario_of, template, wish
from tests.support.waiting import eventually, eventually_sync

DISK = template("t", wish(of=ARRAY))
GATE_OFF = configuration_of(RELEASES[34])


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Runs pods in this process, which is much quicker. Gives each pod's outcome, with the diary."""
    monkeypatch.chdir(tmp_path)

    def run_here(*objects, configuration=UNNAMED, timeout=45, **lines):
        spec = str(array(tmp_path, **lines))
        (runner := InProcess.of(spec, find_classes(spec), {})).load_now()
        scenario = replace(scenario_of(DISK, *objects, extra_nodes=[DEFAULT_NODE]), configuration=configuration)
        result = asyncio.run(run_pods(scenario, [runner], None, Options(timeout=timeout), print))
        return [outcome for outcome, _ in result.pods.values()], diary(tmp_path)

    return run_here


def wanting(name, **spec):
    return pod(name, templates=["t"], **spec)


def run(shell, *more, **lines):
    return "run", "--driver", array(shell.directory, **lines), "-f", shell.manifests(DISK, wanting("p")), *more


@pytest.mark.parametrize("configuration", [UNNAMED, GATE_OFF], ids=["gate on", "gate off"])
def test_devices_are_bound_before_they_are_prepared_and_unbound_after(here, configuration):
    outcomes, steps = here(*map(wanting, "pqr"), configuration=configuration)
    assert [each.verdict for each in outcomes] == ["fits", "fits", "does-not-fit"]
    for disk in ("disk-0", "disk-1"):
        assert [each for each in steps if disk in each] == life_of(disk)


def test_pods_that_share_a_claim_share_its_attachment(here):
    outcomes, steps = here(claim("c", wish(of=ARRAY)), pod("p", ["c"]), pod("q", ["c"]))
    assert ([each.verdict for each in outcomes], steps) == (["fits", "fits"], life_of("disk-0"))


@pytest.mark.parametrize("settings", [{}, {"configuration": GATE_OFF, "source": CONTROLLER}], ids=["gate on", "a stub"])
def test_a_failed_bind_fails_the_pod_and_is_undone(here, settings):
    [outcome], steps = here(wanting("p"), bind="raise OSError('no path')", **settings)
    assert (outcome.verdict, "bind() raised OSError: no path (array.py:" in outcome.message) == ("error", True)
    assert set(zip(steps[::2], steps[1::2], strict=True)) == {("bind disk-0 node-1", "unbind disk-0 node-1")}


def test_so_does_one_that_hangs(here):
    [outcome], steps = here(wanting("p"), bind="time.sleep(600)", timeout=2)
    assert (outcome.verdict, outcome.message) == (
        "error",
        f"the controller {ARRAY} has not bound shelf/disk-0 within 2 s",
    )
    assert steps == ["bind disk-0 node-1", "unbind disk-0 node-1"]


def test_so_does_a_crash_and_unbind_is_repeated_after_another(shell):
    [answer] = shell.pods(*run(shell, bind="os._exit(3)", unbind="if first_time(): os._exit(4)")).values()
    assert answer["message"].endswith("has not bound shelf/disk-0: its process exited with status 3")
    assert diary(shell.directory) == ["bind disk-0 node-1", "unbind disk-0 node-1"]


@pytest.mark.parametrize(
    ("method", "cause"), [("unbind", "unbind() raised OSError: busy"), ("unprepare", "node-1 has not unprepared it")]
)
def test_an_attachment_that_is_left_is_an_error(here, method, cause):
    [outcome], steps = here(wanting("p"), timeout=2, **{method: "raise OSError('busy')"})
    assert outcome.verdict == "error"
    assert f"shelf/disk-0 may still be attached to node-1: {cause}" in outcome.message
    assert "unbind disk-0 node-1" not in steps


def test_ctrl_c_during_bind_leaves_nothing_attached(shell):
    with shell.start(*run(shell, bind="time.sleep(0.5)")) as process:
        eventually_sync(lambda: diary(shell.directory))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT
    assert diary(shell.directory) == ["bind disk-0 node-1", "unbind disk-0 node-1"]


def test_a_stub_prepares_on_a_node_of_the_input(here):
    [outcome], steps = here(node("far", {"rack": "a"}), wanting("p"), nodes="Nodes(labels={'rack': 'a'})")
    assert (outcome.verdict, outcome.node, steps) == ("fits", "far", ["bind disk-0 far", "unbind disk-0 far"])


def test_a_device_that_the_input_holds_is_not_touched(here, tmp_path):
    held = holding("c", "disk-0", pool="shelf", reserved_for=["old"])
    held["status"]["allocation"]["devices"]["results"][0]["driver"] = ARRAY
    with pytest.raises(InputError, match="claim default/c holds shelf/disk-0, which the controller"):
        here(node("far"), held, running("old", "far", claims=["c"]), wanting("p"))
    assert diary(tmp_path) == []


def test_a_kept_cluster_keeps_its_attachments_and_goes_on_from_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec, names = str(array(tmp_path, nodes="Nodes(names=['node-2'])")), ["node-1", "node-2"]

    async def start(client):
        await client.create_whole(ResourceClaimTemplate, DISK)
        await client.create_whole(Pod, wanting("p"))

    async def session(step, steps):
        async with running_cluster((), names, Options(data=tmp_path / "data"), print) as cluster:
            await cluster.start_drivers([InProcess.of(spec, find_classes(spec), {})], names, "dra")
            async with supervising(cluster):
                await step(cluster.client)
                await eventually(lambda: len(diary(tmp_path)) == steps)
                await cluster.informers.pods.until(
                    lambda: all(each.status.phase == "Running" for each in cluster.informers.pods.objects.values())
                )

    for step, steps in ((start, 2), (lambda client: client.delete(Pod, "p"), 4)):
        asyncio.run(session(step, steps))
        assert diary(tmp_path) == life_of("disk-0", "node-2")[:steps]
