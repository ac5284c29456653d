"""`kubedevice check`, from the outside."""

import json
import os
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kubedevice.conformance.rule import Stage
from kubedevice.conformance.rules import RULES
from kubedevice.system.processes import marked_processes
from tests.conformance.running import command
from tests.support.command import EXAMPLES
from tests.support.waiting import eventually_sync

FIXED_PATHS = (
    *(f"/var/lib/kubelet/{each}" for each in ("plugins_registry", "plugins", "device-plugins")),
    "/var/run/cdi",
)
CLASS = """
    apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata: {name: planted.example.com}
    spec:
      config: [{opaque: {driver: planted.example.com, parameters: {mode: usual}}}]
    ---
    apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    metadata: {name: mine}
    spec:
      devices:
        requests: [{name: some, exactly: {deviceClassName: planted.example.com, count: COUNT}}]
        config: [{opaque: {driver: planted.example.com, parameters: {mode: untested}}}]
"""


def rules_in(done):
    assert done.stdout, done.stderr
    return {each["name"]: each for each in json.loads(done.stdout)["rules"]}


def test_a_driver_of_ours_passes_over_both_apis(shell):
    done = shell("check", "--driver", EXAMPLES / "lockers.py", "--driver-option", "count=3", "-o", "json")
    rules = rules_in(done)
    assert {name: each["outcome"] for name, each in rules.items() if each["outcome"] != "pass"} == {
        "health-resent": "skip",
        "health-reopens": "skip",
        "health-messages": "skip",
        "share-ids": "skip",
        "device-metadata": "skip",
        **{name: "skip" for name in RULES if name.startswith("nri-") or RULES[name].stage is Stage.CONTROLLER},
    }, done.stdout
    assert (done.returncode, len(rules)) == (0, len(RULES))
    assert all(each.keys() == {"name", "outcome", "message"} for each in rules.values())
    assert shell.left_behind() == []


def test_a_driver_that_is_only_for_dra_passes_with_api_dra(shell):
    source = """
        from kubedevice import Device, Driver, Edits, Hook

        class Links(Driver):
            name = "links.example.com"

            def discover(self):
                return [Device("link-0", attributes={"sides": 6})]

            def prepare(self, grant):
                assert grant.claim.namespace, "it needs a claim"
                return Edits(hooks=[Hook("createRuntime", path="/bin/true")], network_devices={"net1": "lo"})
    """
    driver = "--driver", shell.write("links.py", source)
    only = "--only", "devices-match,allocate-repeatable"
    assert "add --api dra" in shell("check", *driver, *only).stdout
    done = shell("check", *driver, *only, "--api", "dra")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 passed, 1 skipped")
    assert "--api leaves out the device plugin API" in done.stdout
    pod = shell.write("pod.yaml", (EXAMPLES / "dice-pod.yaml").read_text().replace("dice.", "links."))
    shown = shell("run", *driver, "-f", pod).stdout
    assert "hook     createRuntime: /bin/true\n    network  net1 <- lo\n" in shown


def test_api_chooses_the_rules_for_a_program_too(shell):
    only = "--only", "plugin-info,list-size", "--api", "device-plugin", "-o", "json"
    rules = rules_in(shell("check", "--driver", "fake", *only))
    assert {name: each["outcome"] for name, each in rules.items()} == {"plugin-info": "skip", "list-size": "pass"}
    assert shell("check", *command("dra"), "--only", "plugin-info", "--api", "device-plugin").returncode == 1


def test_a_release_judges_share_ids_and_the_metadata_that_run_shows(shell):
    source = (
        (EXAMPLES / "nic.py").read_text().replace("    config_type =", "    device_metadata = True\n    config_type =")
    )
    (shell.directory / "nic.py").write_text(source)
    driver = "--driver", "nic.py", "--driver-option", f"root={shell.directory / 'ports'}", "--release", "1.37"
    assert shell("check", *driver, "--only", "device-metadata,share-ids").stdout.endswith("\n2 passed\n")
    shown = shell("run", *driver, "-f", str(EXAMPLES / "nic-pods.yaml")).stdout
    assert "metadata  /var/run/kubernetes.io/dra-device-attributes/resourceclaims/streamer/port/nic.example" in shown
    assert '"networkData": {"interfaceName": "data0"' in shown
    assert "from 1.34 on" in shell("check", *driver[:-1], "1.33").stderr
    assert "newer than we know" in shell("check", *driver[:-1], "1.99", "--only", "plugin-info").stderr


def test_a_failure_shows_the_calls_and_the_consequence_as_text_and_junit(shell):
    only = "--only", "unprepare-repeatable,any-authority", "--only", "plugin-info", "--skip", "plugin-info"
    done = shell("check", *command("dra", "refuses unknown claims"), *only, "--junit", "report.xml")
    assert done.returncode == 1
    assert done.stdout.endswith("\n1 passed, 1 failed\n")
    suite = ElementTree.parse(shell.directory / "report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("2", "1", "0")
    for text in (done.stdout, suite.find("testcase[@name='unprepare-repeatable']/failure").text):
        assert "On a real node: The pod stays Terminating" in text
        assert "NodeUnprepareResources(claim-2) -> claim-2: error " in text


def test_the_users_class_configures_every_claim_and_the_users_claims_are_judged_too(shell):
    file = shell.write("mine.yaml", CLASS.replace("COUNT", "4"))
    only = "--only", "cdi-files-valid,unprepare-repeatable"
    rules = rules_in(shell("check", *command("dra", "needs config"), "-f", file, *only, "-o", "json"))
    assert (rules["unprepare-repeatable"]["outcome"], rules["cdi-files-valid"]["outcome"]) == ("pass", "fail")
    assert "from default/mine" in rules["cdi-files-valid"]["message"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "either --driver or --driver-command"),
        (["--driver", "fake", "--only", "stale-socket"], 'did you mean "stale-sockets"'),
        (["--driver", "fake", "--only", "list-size", "--skip", "list-size"], "no rule to judge"),
        (["--driver", "fake", "--driver-option", "colour=red"], "colour"),
        (["--driver-command", "no-such-program"], "not an executable program"),
        ([*command("dra"), "-f", "mine.yaml"], "cannot allocate the claim default/mine"),
    ],
)
def test_a_mistake_is_one_message(shell, arguments, words):
    shell.write("mine.yaml", CLASS.replace("COUNT", "5"))
    done = shell("check", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_driver_that_never_registers_and_ignores_sigterm_fails_and_is_ended(shell):
    shell.environment["OWNER"] = owner = str(shell.directory)
    program = 'sh -c \'trap "" TERM; printf "waiting\\033[2J\\377"; sleep 600\''
    done = shell("check", "--driver-command", program, "--timeout", "0.5", "--junit", "report.xml")
    assert done.returncode == 1
    assert "use --standard-paths" in done.stdout
    assert "waiting\\x1b[2J" in ElementTree.parse(shell.directory / "report.xml").find(".//failure").text
    assert marked_processes("OWNER", owner) == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_ends_the_driver_and_its_children_and_nothing_else(shell, number, status):
    shell.environment["OWNER"] = owner = str(shell.directory)
    with (
        subprocess.Popen(["sleep", "600"], env=shell.environment) as bystander,
        shell.start("check", *command("dra", "starts children")) as process,
    ):
        try:
            eventually_sync(lambda: len(marked_processes("OWNER", owner)) >= 7)  # with `check` and its guards
            process.send_signal(number)
            assert (*process.communicate(timeout=30), process.returncode) == ("", "", status)
            eventually_sync(lambda: marked_processes("OWNER", owner) == [bystander.pid])
        finally:
            process.kill()
            bystander.kill()


def test_standard_paths_are_private_and_come_with_a_new_boot_id(shell):
    before = [os.path.exists(each) and os.stat(each).st_ino for each in FIXED_PATHS]
    driver = command("dra", "reads the kernel's boot id", FIXED_PATHS)
    done = shell("check", "--standard-paths", *driver, "--only", "cdi-after-reboot,failed-prepare", "-o", "json")
    if "cannot make a private mount namespace (unshare" in done.stderr:
        pytest.skip(done.stderr)
    assert [each["outcome"] for each in rules_in(done).values()] == ["pass", "pass"], done.stdout
    assert [os.path.exists(each) and os.stat(each).st_ino for each in FIXED_PATHS] == before


def test_the_manual_has_every_rule(shell):
    page = Path(__file__).parents[2].joinpath("docs/reference/check.md").read_text()
    rules = rules_in(shell("check", "--list", "-o", "json"))
    assert f"against {len(rules)} rules" in page
    assert [name for name in rules if f"| `{name}` |" not in page] == []


def test_entries_on_one_piece_of_hardware_pass(shell, tmp_path):
    entries = (f"{{name: {name}, groups: [{{paths: [{{path: /dev/zero}}]}}]}}" for name in ("aa", "bb"))
    (config := tmp_path / "twins.yaml").write_text(f"devices: [{', '.join(entries)}]")
    done = shell("check", "--driver", config, "-o", "json")
    assert (done.returncode, rules_in(done)["allocation-after-reboot"]["outcome"]) == (0, "pass"), done.stdout
