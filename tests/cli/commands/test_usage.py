import csv
import json
import os
import pty
import re
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from kubedevice.cli import kubedevice
from kubedevice.cli.render.usage import MOST_LINES, map_lines, table_lines
from kubedevice.usage.devices import DeviceUse, Holder, State
from tests.support.command import EXAMPLES
from tests.support.manifests import (
    as_json,
    device,
    device_class,
    gpus,
    holding,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.usage.samples import DRAINED, GPU, HOSTILE

FLEET = ("-f", str(EXAMPLES / "fleet.yaml"))


def run(*arguments, objects=None):
    stdin, more = (as_json(objects), ("-f", "-")) if objects else (None, ())
    return CliRunner().invoke(kubedevice, [*arguments, *more], stdin, standalone_mode=False)


def page_data(done):
    return json.loads(re.search('type="application/json">(.*?)</script>', done.stdout)[1])


def marks(data):
    return {name: [data["marks"][each[1]][0] for each in devices] for name, devices in data["places"]}


def test_json_and_yaml():
    document = json.loads(run("usage", *FLEET, "--node", "*-2", "--state", "tainted", "-o", "json").stdout)
    taint = {"key": "example.com/hot", "effect": "NoSchedule", "source": "the DeviceTaintRule replace-fan"}
    assert document["devices"] == [
        {
            "node": "train-2",
            "name": "gpu-1",
            "state": "tainted",
            "holders": [{"namespace": "default", "pods": ["fine-tune"], "claim": "tuning"}],
            "taints": [taint],
            "driver": "gpu.example.com",
            "pool": "train-2",
            "attributes": {"model": "large"},
            "capacity": {"memory": "80Gi"},
            "deviceClasses": ["gpu"],
            "class": "gpu",
        }
    ]
    totals = yaml.safe_load(run("usage", *FLEET, "-o", "yaml").stdout)["totals"]
    assert totals == {"free": 32, "held": 1, "partly-held": 0, "blocked": 0, "tainted": 3, "unknown": 0}


def test_a_pipe_gets_the_table_with_the_faults_of_reports():
    shown = run("usage", *FLEET, "-f", str(EXAMPLES / "npu-reports.yaml")).stdout
    assert re.search(r"train-2 +gpu.example.com +gpu-0 +held +default/tuning +default/fine-tune +-\n", shown)
    assert re.search(r"npu-1 .* tainted .* from the fault SeparateNPU", shown)


def test_a_terminal_gets_the_map_and_no_colour_if_it_says_so():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kubedevice", "usage", *FLEET, "--node", "train-2"]
    subprocess.run(command, stdout=theirs, env=os.environ | {"NO_COLOR": "1"}, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(4096).decode()
    assert shown.startswith("train-2  6/8 free  #!......")
    assert "default/fine-tune" in shown


def test_the_map_of_a_large_cluster_fits_a_screen_and_leads_with_faults():
    def counted(node, state, count):
        return DeviceUse(f"{'long-' * 20}{node}", "", state, (), (), resource="a/b", count=count)

    devices = [counted(i, state, 1 + i % n) for i in range(5000) for state, n in ((State.HELD, 7), (State.FREE, 900))]
    devices += counted("sick", State.FREE, 10**9), counted("sick", State.TAINTED, 1)
    lines = [re.sub("\x1b.*?m", "", each) for each in map_lines(devices, 80)]
    assert len(lines) <= MOST_LINES + 4
    assert max(map(len, lines)) <= 80
    assert re.search(r"sick .* free  x\.+$", lines[0])
    assert lines[MOST_LINES].startswith("the other 4961 together")


def test_names_stay_text_on_a_terminal():
    devices = [DeviceUse(HOSTILE, HOSTILE, State.FREE, (Holder(HOSTILE, (HOSTILE,), HOSTILE),), (), HOSTILE)]
    assert all(line.isprintable() for line in (*table_lines(devices), *map_lines(devices, 400)))


def test_names_cannot_leave_the_pages_data():
    done = run("usage", "-o", "html", objects=[resource_slice([device("gpu-0", {"model": HOSTILE[:60]})])])
    assert "<img" not in done.stdout
    assert page_data(done)["facts"][-1][2].startswith("</script><img")


def test_the_page_of_a_plan_is_the_state_after_it():
    before, after = run("usage", *FLEET, "-o", "html"), run("plan", *FLEET, "-o", "html")
    assert (before.return_value, after.return_value) == (0, 1)
    assert marks(page_data(before))["serve-1"] == ["free"] * 4
    assert marks(page_data(after))["serve-1"] == ["blocked", "held", "free", "partly-held"]
    assert marks(page_data(after))["older-1"] == ["held", "tainted", "free"]
    assert [(each["verdict"], len(each["pods"])) for each in page_data(before)["pending"]] == [
        ("does-not-fit", 1),
        ("fits", 5),
    ]
    [stuck] = page_data(after)["pending"]
    assert stuck["pods"] == ["default/pretrain-3"]
    assert stuck["reasons"][0]["fixes"]


def test_the_page_after_a_preemption_has_no_victim():
    victim = running("victim", claims=["c"], limits={"cpu": "8"}, priority=0)
    urgent = pod("urgent", limits={"cpu": "1"}, priorityClassName="system-node-critical")
    objects = [node(), resource_slice(gpus(1)), holding("c", "gpu-0", reserved_for=["victim"]), victim, urgent]
    done = run("plan", "-o", "html", objects=objects)
    [pending] = page_data(done)["pending"]
    assert (done.return_value, marks(page_data(done))) == (0, {"node-1": ["free"]})
    assert (pending["pods"], "preempted" in pending["reasons"][0]["message"]) == (["default/victim"], True)


def test_the_page_follows_what_if():
    objects = [resource_slice(gpus(1)), device_class(), template("t", wish()), running("idle")]
    objects += (pod(name, templates=["t"]) for name in "pq")
    data = page_data(run("plan", "--add-nodes", "node-1=1", "-o", "html", objects=objects))
    assert (marks(data), data["pending"]) == ({"node-1": ["held"], "node-1-copy-1": ["held"]}, [])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["usage", *FLEET, "--node-name", "n"], "do not go with -f"),
        (["usage", *FLEET, "--by", "team"], "not one of namespace, owner, label=KEY"),
        (["usage", *FLEET, "--by", "label="], "must not be empty"),
        (["usage", "--socket", "absent.sock", "--by", "owner"], "needs -f or --live"),
        (["usage", "--by", "owner", "export"], "go after it"),
        (["usage", "--socket", "x" * 200], "at most"),
        (["usage", "-o", "json", "export", "--interval", "0"], "go after it"),
        (["usage", "export", "--interval", "nan"], "not between"),
        (["usage", "export", "--listen", "9401"], "not an address"),
        (["plan", *FLEET, "--headroom", "-o", "html"], "does not show --headroom"),
    ],
)
def test_mistakes(arguments, says):
    assert says in run(*arguments).exception.format_message()


@pytest.mark.parametrize(("flags", "address"), [([], ("127.0.0.1", 9401)), (["--listen", ":9401"], ("", 9401))])
def test_export_listens_on_loopback_unless_told_otherwise(monkeypatch, flags, address):
    async def note(_, given):
        asked.append(given)

    asked = []
    monkeypatch.setattr("kubedevice.usage.exporter.Exporter.run", note)
    monkeypatch.setattr("kubedevice.cli.commands.usage_node.start_logging", lambda *_: None)
    run("usage", "export", *flags)
    assert asked == [address]


def test_manifests_mount_the_sockets_directory():
    done = run("manifests", "--usage-exporter", "--kubelet-dir", "/k", "--image", "i", "-o", "json")
    objects = {each["kind"]: each for each in json.loads(done.stdout)["items"]}
    [container] = objects["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    assert [each["mountPath"] for each in container["volumeMounts"]] == ["/k/pod-resources"]
    assert {"--socket=/k/pod-resources/kubelet.sock", "--listen=:8080"} <= set(container["args"])
    assert {verb for rule in objects["ClusterRole"]["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}


def test_a_pattern_that_matches_no_node_is_named():
    done = run("usage", *FLEET, "--node", "trian-*", "--node", "serve-1", "--state", "tainted")
    assert (done.stdout, done.stderr) == ("no devices\n", 'warning: no node with devices matches "trian-*"\n')


def team(name, *devices, on="a"):
    meta = {"namespace": name}
    holder = running("p", on, meta=meta | {"uid": name, "labels": {"cost": "007"}}, claims=["c"], limits={"cpu": "6"})
    return holding("c", *devices, pool=on, meta=meta), holder


WEEK = [
    *(node("a"), node("b"), node("c", unschedulable=True), device_class(), device_class("nic", "nic.example.com")),
    *(resource_slice(gpus(4), each) for each in "abc"),
    resource_slice([device("nic-0")], "a", driver="nic.example.com"),
    *team("red", "gpu-0", "gpu-1"),
    *team("blue", "gpu-0", on="b"),
]


def test_every_format_shows_the_same_figures():
    def shown(output, by="namespace"):
        return run("usage", "--class", "gpu", "--by", by, "-o", output, objects=WEEK)

    document = json.loads(shown("json").stdout)
    assert document == yaml.safe_load(shown("yaml").stdout)
    [total], [room] = document["classes"], document["fragmentation"]
    assert {k: v for k, v in total["states"].items() if v} == {"held": 3, "cordoned": 4, "free": 5}
    assert (list(room["nodes"].values()), room["stranded"]["cpu"]) == ([0, 0, 0, 0], 5)
    assert [(each["name"], each["allocated"]) for each in document["groups"]] == [("red", 2), ("blue", 1)]
    groups = [["red", "gpu", "2", "1"], ["blue", "gpu", "1", "1"]]
    rows = [["gpu", "12", "3", "4", "5"], ["gpu", "3", "200Mi", "0 of 2", "0 of 2", "0", "0", "5 for CPU"], *groups]
    assert [row for each in page_data(shown("html"))["tables"] for row in each["rows"]] == rows
    lines = [re.split("  +", line) for line in shown("text").stdout.splitlines()]
    assert [each for each in lines if "gpu" in each] == rows
    assert list(csv.reader(shown("csv").stdout.splitlines())) == [["namespace", "class", "allocated", "pods"], *groups]
    [line] = csv.DictReader(shown("csv", "class").stdout.splitlines())
    assert {mark: int(line[mark]) for mark in total["states"]} == total["states"]
    assert [line[x] for x in ("cpu-per-device", "take-2", "take-2-without-requests", "stranded-cpu")] == [*"3025"]


def test_the_map_keeps_classes_and_cordoned_nodes_apart():
    assert run("usage", "-o", "map", objects=WEEK).stdout.startswith(
        "gpu:\na  2/4 free  ##..\nb  3/4 free  #...\nc  0/4 free  cccc\n\nnic:\na  1/1 free  .\n"
    )


def test_csv_lists_devices_and_keeps_a_label_as_text():
    [first, _] = csv.DictReader(run("usage", "-n", "red", "-o", "csv", objects=WEEK).stdout.splitlines())
    assert [first[x] for x in ("node", "class", "device", "state", "pods")] == ["a", "gpu", "gpu-0", "held", "red/p"]
    assert run("usage", "--by", "label=cost", "-o", "csv", objects=WEEK).stdout.splitlines()[1] == "'007,gpu,3,2"


@pytest.mark.parametrize(("flags", "devices", "pending"), [(["-n", "red"], 2, 0), (["-n", "red", "-A"], 13, 1)])
def test_a_namespace_selects_devices_and_pending_pods(flags, devices, pending):
    waiting = pod("q", meta={"namespace": "blue"}, limits={"cpu": "99"})
    data = page_data(run("usage", *flags, "-o", "html", objects=[*WEEK, waiting]))
    assert (sum(map(len, marks(data).values())), len(data["pending"])) == (devices, pending)


@pytest.mark.parametrize(("policy", "says"), [("default", False), ("pack", True)])
def test_the_page_says_that_the_scheduler_does_not_pack(policy, says):
    assert (
        "kube-scheduler" in str(page_data(run("plan", *FLEET, "--policy", policy, "-o", "html"))["notices"])
    ) == says


def test_the_page_of_a_drain_has_its_moves_and_what_stops_it():
    data = page_data(run("plan", "--without", "a", "-o", "html", objects=DRAINED))
    assert data["notices"][0].startswith("kubectl drain a is refused")
    obstacles, moves, *_ = data["tables"]
    assert ([each[0] for each in obstacles["rows"]], moves["rows"]) == (["default/bare"], [["default/web", "a", "b"]])
    assert "free" not in marks(data).get("a", ())


def test_the_page_has_the_moves_and_steps_that_make_room():
    asked = "plan", "-f", str(EXAMPLES / "fragmented.yaml"), "--make-room"
    data, plan = page_data(run(*asked, "-o", "html")), json.loads(run(*asked, "-o", "json").stdout)
    assert data["moves"] == [[each["pod"], each["from"], each["to"]] for each in plan["moves"]] != []
    assert data["steps"]
    assert "\n".join(data["steps"]) in run(*asked).stdout
    assert (plan["room"]["message"] in data["notices"][0], data["pending"]) == (True, [])
    places = dict(data["places"])
    for pod_name, left, reached in data["moves"]:
        holds = {name: {data["facts"][i][2] for x in places[name] for i in x[3]} for name in (left, reached)}
        assert (pod_name in holds[left], pod_name in holds[reached]) == (False, True)


def test_the_page_has_the_nodes_that_are_needed():
    objects = [
        node(room={GPU: "1"}),
        *(pod(name, limits={GPU: count}) for name, count in zip("pqr", "112", strict=True)),
    ]
    data = page_data(run("plan", "--nodes-needed", "node-1", "-o", "html", objects=objects))
    assert data["notices"][0].startswith("nodes needed: no number of copies of node-1 is enough")
    assert (list(marks(data)), data["pending"][0]["pods"]) == (["node-1", "node-1-copy-1"], ["default/r"])


GUIDE = (EXAMPLES.parent / "docs/guide/usage.md").read_text()


@pytest.mark.parametrize(("command", "shown"), re.findall(r"```console\n\$ kubedevice (.*?)\n(.*?)```", GUIDE, re.S))
def test_each_command_prints_what_the_guide_shows(command, shown, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    assert run(*command.split()).stdout == shown
