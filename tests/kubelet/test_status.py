from kubedevice.kubelet import PodStart, status
from kubedevice.kubelet.runtime import Sandbox
from kubedevice.kubelet.timings import Timings
from kubedevice.model.core import Container, Pod, PodSpec, PodStatus
from kubedevice.model.meta import Condition
from tests.support.embedded_kubelet import on_node
from tests.support.waiting import eventually

SANDBOX = Sandbox(1, "uid", "then", 0, PodStart())
POD = Pod(
    spec=PodSpec((Container("main"),), (Container("setup"), Container("sidecar", restart_policy="Always"))),
    status=PodStatus(
        conditions=(Condition("Ready", "True", last_transition_time="then"), Condition("example.com/own", "True")),
        start_time="then",
    ),
)


def states(body):
    return [(*each["state"], each["ready"]) for each in (*body["initContainerStatuses"], *body["containerStatuses"])]


def conditions(body):
    return {each["type"]: (each["status"], each.get("lastTransitionTime")) for each in body["conditions"]}


def test_a_running_pod_keeps_its_times_and_the_conditions_of_others():
    body = status.running(POD, SANDBOX, {}, "now")
    assert states(body) == [("terminated", True), ("running", True), ("running", True)]
    assert (body["startTime"], conditions(body)["Ready"]) == ("then", ("True", "then"))
    assert conditions(body)["example.com/own"] == ("True", None)


def test_a_stopped_pod_is_not_ready():
    body = status.stopped(POD, SANDBOX, "now")
    assert states(body) == [("terminated", False)] * 3
    assert (body["phase"], conditions(body)["Ready"]) == ("Succeeded", ("False", "now"))
    assert status.stopped(POD, None, "now")["phase"] == "Failed"


def test_a_slow_start_shows_meanwhile():
    async def test(node):
        async def is_pending():
            return await node.phases() == {"pod": "Pending"}

        async def once_pending(claims):
            await eventually(is_pending)
            return await node.driver.prepared(claims)

        node.driver.override["prepare"] = once_pending
        node.add_claim("a", ["pod"])
        assert (await node.start("pod", ["a"])).error == ""
        assert await node.phases() == {"pod": "Running"}

    on_node(test, timings=Timings(slow_start=0))
