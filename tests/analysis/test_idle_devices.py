from tests.support.gangs import fleet, job, planned
from tests.support.manifests import DRIVER, node
from tests.support.policies import replicas


def test_a_partly_placed_job_holds_devices():
    plan = planned(*fleet(a=[4, 3]), job(4, 2))
    assert plan.to_dict()["workloads"][0]["idleDevices"] == {DRIVER: 6}
    assert "idleDevices" not in planned(*fleet(a=[4, 3]), job(4, 2), gang=True).to_dict()["workloads"][0]


def test_those_of_a_device_plugin_count_and_a_deployment_has_none():
    room = {"example.com/gpu": "2"}
    for kind, idle in ("Job", {"example.com/gpu": 2}), ("Deployment", {}):
        assert planned(node(room=room), replicas(2, kind, limits=room)).workloads[0].idle_devices == idle
