import json

import pytest

from tests.support.array import array, diary
from tests.support.command import EXAMPLES

DRIVER = """
    import time
    from kubedevice import Device, Driver, Edits, Health

    class Odd(Driver):
        name = "odd.example.com"

        def discover(self):
            print("noise")
            {discover}
            return [Device(kind, attributes={{"kind": kind, "note": "a\\nb: \\x1b[2J"}}) for kind in ("ill", "well")]

        def health(self, device):
            return Health("unhealthy", "too\\nhot") if device.name == "ill" else Health()

        def device_classes(self):
            return {classes}

        def prepare(self, grant):
            return Edits()
"""
BY_KIND = """{k: f'device.attributes["odd.example.com"].kind == "{k}"' for k in ("ill", "well")}"""


def test_a_host_config_is_listed_and_its_example_runs(shell):
    driver = ("--driver", EXAMPLES / "host-zero.yaml")
    found = json.loads(shell("discover", *driver, "-o", "json").stdout)
    assert [(each["name"], each["health"]["state"]) for each in found["devices"]] == [
        (f"zero-{copy}", "healthy") for copy in range(3)
    ]
    assert list(found["deviceClasses"]) == ["devic.es", "zero.devic.es"]
    example = shell.write("example.json", json.dumps(found["example"]))
    pods = shell.pods("run", *driver, "-f", example, "-f", EXAMPLES / "host-zero-pod.yaml")
    nodes = [node for pod in pods.values() for node in pod["containers"][0]["deviceNodes"]]
    assert [(each["path"], each["hostPath"]) for each in nodes] == [("/dev/mine", "/dev/zero")] * 2


def test_the_text_is_a_manifest_for_a_healthy_device(shell):
    driver = ("--driver", shell.write("odd.py", DRIVER.format(discover="", classes=BY_KIND)))
    text = shell("discover", *driver).stdout
    assert "# ill  unhealthy: too" in text
    assert "\x1b" not in text
    [pod] = shell.pods("run", *driver, "-f", shell.write("example.yaml", text)).values()
    assert pod["allocations"]["device"]["devices"]["results"][0]["device"] == "well"


@pytest.mark.parametrize(
    ("discover", "classes", "options", "message"),
    [
        ("time.sleep(600)", "{}", ["--timeout", "4"], "within 4 s"),
        ("1 / 0", "{}", [], "discover() raised ZeroDivisionError"),
        ("", "['a']", [], "device_classes() must map names to CEL"),
    ],
)
def test_a_broken_driver_is_reported(shell, discover, classes, options, message):
    done = shell(
        "discover", "--driver", shell.write("odd.py", DRIVER.format(discover=discover, classes=classes)), *options
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_run_refuses_a_bad_config_and_a_bad_class(shell):
    bad_class = shell.write("odd.py", DRIVER.format(discover="", classes="{'odd': '1 +'}"))
    bad_config = shell.write("host.YML", "devices:\n- name: it\n  groups: 3\n")
    for driver, message in (bad_class, "device class that is refused"), (bad_config, "host.YML:3: devices[0].groups"):
        done = shell("run", "--driver", driver, "-f", EXAMPLES / "dice-pod.yaml")
        assert done.returncode == 2
        assert message in done.stderr


def test_the_plugins_flags_stand_in_for_a_driver(shell):
    entry = "{name: zero, groups: [{count: 2, paths: [{path: /dev/zero}]}]}"
    found = json.loads(shell("discover", "--device", entry, "--domain", "squat.ai", "-o", "json").stdout)
    assert [each["devicePlugin"]["resource"] for each in found["devices"]] == ["squat.ai/zero"] * 2
    assert "give either" in shell("discover", "--driver", "fake", "--device", entry).stderr


def test_the_path_that_emptied_a_group_is_named(shell):
    entry = '{name: kit, groups: [{paths: [{path: /dev/null}]}, {paths: [{path: /dev/zero}, {path: "/dev/no\\e"}]}]}'
    for given in ("--device", entry), ("--driver", shell.write("host.yaml", f"devices: [{entry}]")):
        done = shell("discover", *given)
        assert "group 2 of the entry kit gives no device: nothing matches /dev/no\\x1b." in done.stderr
        assert (done.returncode, "1 device" in done.stdout) == (0, True)


def test_a_controllers_pools_are_listed_and_nothing_is_bound(shell):
    text = shell("discover", "--driver", array(shell.directory, nodes="Nodes(labels='rack in (a,b)')")).stdout
    assert "# array.example.com: 2 devices" in text
    assert "#   in the pool shelf, for nodes with rack In a b" in text
    assert diary(shell.directory) == []
