import pytest

from tests.apiserver.raw_api import CORE, in_loop

PODS, QUOTAS, RANGES = (f"{CORE}/{each}" for each in ("pods", "resourcequotas", "limitranges"))
PRIORITIES, RUNTIMES = "/apis/scheduling.k8s.io/v1/priorityclasses", "/apis/node.k8s.io/v1/runtimeclasses"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
CPU_RANGE = {"limits": [{"type": "Container", "max": {"cpu": "2"}}]}


def pod(name="p", resources=None, **spec):
    container = {"name": "main", "image": "a", "args": ["kept"], "resources": resources or {}}
    return {"metadata": {"name": name}, "spec": {"containers": [container], **spec}}


@in_loop
async def test_a_new_pod_gets_what_its_classes_and_its_namespace_give(api):
    await api.create(PRIORITIES, "usual", value=7, globalDefault=True, preemptionPolicy="Never")
    scheduling = {"nodeSelector": {"a": "b"}, "tolerations": [{"key": "k", "operator": "Exists"}]}
    await api.create(RUNTIMES, "vm", handler="vm", overhead={"podFixed": {"cpu": "250m"}}, scheduling=scheduling)
    await api.create(RANGES, "r", spec=CPU_RANGE)
    made = await api.ok("POST", PODS, pod(runtimeClassName="vm"))
    spec, [container] = made["spec"], made["spec"]["containers"]
    assert (spec["priorityClassName"], spec["priority"], spec["preemptionPolicy"]) == ("usual", 7, "Never")
    assert (spec["overhead"], spec["nodeSelector"]) == ({"cpu": "250m"}, {"a": "b"})
    assert [each["key"].rpartition("/")[2] for each in spec["tolerations"]] == ["not-ready", "unreachable", "k"]
    assert (container["resources"], container["args"]) == ({"limits": {"cpu": "2"}, "requests": {"cpu": "2"}}, ["kept"])
    assert made["status"]["qosClass"] == "Burstable"


@pytest.mark.parametrize(
    ("sent", "code", "message"),
    [
        (pod(priorityClassName="x"), 403, 'pods "p" is forbidden: no PriorityClass with name x was found'),
        (pod(priority=5), 403, "must not be provided in pod spec"),
        (pod(runtimeClassName="x"), 403, 'RuntimeClass "x" not found'),
        (pod(resources={"limits": {"cpu": "3"}}), 403, "maximum cpu usage per Container is 2, but limit is 3"),
        (pod(resources={"requests": {"cpu": "3"}}), 422, 'resources.requests: Invalid value: "3": must be less than'),
        (pod(containers=[]), 422, "spec.containers"),
    ],
)
@in_loop
async def test_a_pod_is_refused(api, sent, code, message):
    await api.create(RANGES, "r", spec=CPU_RANGE)
    reply = await api.send("POST", PODS, sent)
    assert (reply.code, message in reply.body["message"], await api.names(PODS)) == (code, True, []), reply.body


@in_loop
async def test_a_quota_counts_what_is_stored_now(api):
    async def codes(*names):
        return [(await api.send("POST", PODS, pod(name))).code for name in names]

    api.server.restore({"kind": "Pod", **pod("dumped")})
    await api.create(QUOTAS, "q", spec={"hard": {"pods": "2"}})
    await api.ok("POST", f"{PODS}?dryRun=All", pod("tried"))
    assert await codes("a", "a", "b") == [201, 409, 403]
    await api.patch(f"{PODS}/a/status", {"status": {"phase": "Succeeded"}})
    assert await codes("b", "c") == [201, 403]
    await api.ok("DELETE", f"{PODS}/dumped")
    assert await codes("c", "d") == [201, 403]
    await api.ok("DELETE", f"{QUOTAS}/q")
    assert await codes("d") == [201]


@in_loop
async def test_a_quota_limits_the_devices_of_a_class(api):
    await api.create(QUOTAS, "q", spec={"hard": {"gpu.deviceclass.resource.k8s.io/devices": "3"}})
    spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu", "count": 2}}]}}
    await api.create(CLAIMS, "first", spec=spec)
    reply = await api.send("POST", CLAIMS, {"metadata": {"name": "second"}, "spec": spec})
    assert (reply.code, "exceeded quota: q" in reply.body["message"]) == (403, True)


@in_loop
async def test_a_pod_keeps_its_priority_and_a_class_its_value(api):
    await api.create(PRIORITIES, "high", value=9)
    spec = (await api.ok("POST", PODS, pod(priorityClassName="high")))["spec"]
    replaced = await api.ok("PUT", f"{PODS}/p", pod(priorityClassName="high", tolerations=spec["tolerations"]))
    assert replaced["spec"] == spec
    assert (await api.patch(f"{PRIORITIES}/high", {"value": 1})).fields == ["value"]


@in_loop
async def test_a_container_needs_no_image(api):
    made = await api.ok("POST", PODS, pod(containers=[{"name": "main"}]))
    assert "image" not in made["spec"]["containers"][0]
