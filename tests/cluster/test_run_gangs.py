"""`run` beside `plan`, on gangs."""

from tests.support.gangs import RACK, SHARED, fleet, group, job, members
from tests.support.manifests import pod


def test_run_gives_the_answers_of_plan(shell):
    files = shell.manifests(
        *fleet(a=[1, 2], b=[2, 2]),
        group(5, "big", schedulingConstraints=RACK),
        *members(5, "big"),
        group(4, schedulingConstraints=RACK),
        *members(5),
        group(2, "shared", resourceClaims=SHARED),
        *members(2, "shared"),
        job(1, fields={"scheduling": {}}),
        pod("lone", templates=["g2"]),
    )
    ran = shell.pods("run", "-f", files)
    for each in ran.values():
        del each["containers"]
    assert ran == shell.pods("plan", "-f", files)
    assert [name for name, each in ran.items() if each["verdict"] == "fits"][:5] == ["g0", "g1", "g2", "g3", "shared0"]


def test_a_gang_on_the_devices_of_a_driver_is_undecided(shell):
    files = shell.manifests(group(1), pod("p", schedulingGroup={"podGroupName": "g"}))
    assert shell.pods("run", "--driver", "fake", "-f", files)["p"]["verdict"] == "undecided"
