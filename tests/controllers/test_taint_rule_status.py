import pytest

from kubedevice.model.configuration import configure
from kubedevice.model.core import Pod
from kubedevice.model.releases import RELEASES
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from tests.controllers.plane import WORLD, control_plane, in_loop
from tests.support.manifests import DRIVER, claim, gpus, manifest, pod, resource_slice, wish

OF_1_37 = configure(RELEASES[37])


def rule(effect, name="r"):
    return manifest(
        "DeviceTaintRule", name, spec={"deviceSelector": {"driver": DRIVER}, "taint": {"key": "k", "effect": effect}}
    )


def tolerating(name, **fields):
    return claim(name, wish(tolerations=[{"operator": "Exists", "effect": "NoExecute", **fields}]))


async def condition(plane, reason, saying=""):
    def has_it(found):
        return any(x["reason"] == reason and saying in x["message"] for x in found.status.get("conditions", ()))

    [found] = (await plane.once(DeviceTaintRule, "r", has_it)).status["conditions"]
    assert found["type"] == "EvictionInProgress"
    return found


@in_loop
async def test_the_condition_previews_an_eviction_and_then_follows_it():
    claims = claim("now", wish()), tolerating("later", tolerationSeconds=600), tolerating("never")
    pods = [pod(each, [each]) for each in ("now", "later", "never")]
    async with control_plane(*WORLD[:2], resource_slice(gpus(4)), *claims, *pods, configuration=OF_1_37) as plane:
        await plane.all_once(Pod, lambda found: all(each.spec.node_name for each in found))
        await plane.apply(rule("None"))
        preview = await condition(plane, "NoEffect")
        assert "4 published devices and 3 allocated devices. NoExecute would evict 2 pods in 1 " in preview["message"]
        await plane.client.patch(DeviceTaintRule, "r", {"spec": {"taint": {"effect": "NoExecute"}}})
        pending = await condition(plane, "PodsPendingEviction", "1 pod in 1 namespace. This controller has evicted 1 ")
        assert (preview["status"], pending["status"], pending["observedGeneration"]) == ("False", "True", 2)
        await plane.remove("later")
        assert (await condition(plane, "Completed"))["status"] == "False"
        assert [each.name for each in await plane.client.list(Pod) if not each.metadata.deletion_timestamp] == ["never"]


@in_loop
async def test_from_1_35_a_rule_reaches_a_device_that_is_no_longer_published():
    async with control_plane(*WORLD, pod("p", templates=["t"]), configuration=OF_1_37) as plane:
        await plane.bound("p")
        await plane.client.delete(ResourceSlice, f"node-1-{DRIVER}")
        await plane.apply(rule("NoExecute"))
        await plane.pod_once("p", lambda found: found.metadata.deletion_timestamp)


@pytest.mark.parametrize(("gates", "fits"), [("", True), ("DRADeviceTaintRules=true", False)])
@in_loop
async def test_in_1_36_a_rule_needs_a_gate_of_its_own(gates, fits):
    configuration = configure(RELEASES[36], gates, "resource.k8s.io/v1beta2")
    async with control_plane(*WORLD, rule("NoSchedule"), configuration=configuration) as plane:
        await plane.informers.rules.until(lambda: plane.informers.rules.objects)
        await plane.apply(pod("p", templates=["t"]))
        assert await (plane.bound if fits else plane.refused)("p")
        assert fits or await condition(plane, "OtherEffect")
