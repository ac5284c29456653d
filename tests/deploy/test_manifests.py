"""`kubedevice manifests`. tests/real/test_deploy.py has a real server judge the objects."""

from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubedevice.cli import manifests
from kubedevice.model.problems import InputError
from tests.deploy.printed import ORIGINAL, Printed, convert, original
from tests.support.command import EXAMPLES

UPSTREAM = Path(__file__).parents[3] / "shared/samples/manifests/squat+generic-device-plugin/generic-device-plugin.yaml"
KUBELET = "/var/lib/kubelet"
DICE = (EXAMPLES / "dice.py").read_text()


@pytest.mark.parametrize(
    ("api", "release", "surge", "class_version"),
    [
        ("dra", "1.34", 1, "v1"),
        ("dra", "v1.33.4", 1, "v1beta1"),
        ("dra", "1.32", 0, "v1beta1"),
        ("dra", "1.31", 0, "v1alpha3"),
        ("both", "1.34", 0, "v1"),
    ],
)
def test_two_instances_overlap_only_where_that_is_safe(api, release, surge, class_version):
    printed = Printed("--driver=fake", "--api", api, "--release", release)
    assert printed.spec["updateStrategy"]["rollingUpdate"] == {"maxSurge": surge, "maxUnavailable": 1 - surge}
    assert ("POD_UID" in [each["name"] for each in printed.container["env"]]) == bool(surge)
    assert printed.one("DeviceClass")["apiVersion"] == f"resource.k8s.io/{class_version}"


def test_the_device_plugin_api_gets_no_account():
    printed = Printed("--driver=fake", "--api=device-plugin", "--release=1.29", "--kubelet-dir=/k0s/kubelet/")
    assert printed.kinds == ["DaemonSet"]
    assert printed.pod["automountServiceAccountToken"] is False
    assert "--kubelet-dir=/k0s/kubelet" in printed.container["args"]
    assert printed.host_paths == [
        f"{KUBELET}/device-plugins",
        "/k0s/kubelet/pod-resources",
        "/k0s/kubelet/plugins/gpu.example.com",
        "/var/run/cdi",
        "/etc/containerd",
    ]


def test_rights_grow_with_what_the_driver_can_do():
    fake, dice = (Printed("--driver", each).verbs() for each in ("fake", EXAMPLES / "dice.py"))
    assert list(fake) == ["resourceslices", "resourceclaims", "events", "nodes"]
    assert fake["events"] == ["get", "create", "patch"]
    # Its devices may have binding conditions, though it has no `bind`.
    assert dice == fake | {
        "resourceclaims": ["get", "list", "watch"],
        "resourceclaims/status": ["patch"],
        "resourceclaims/driver": ["associated-node:patch"],
    }


def test_a_python_driver_travels_with_its_neighbours_and_loads_again(tmp_path):
    files = {
        "my dice.py": (DICE + "\ndef later():\n    import dice_parts.inner\n").encode(),
        "dice_parts/inner.py": b"from dice_notes import *\r\n",
        "dice_notes.py": b"# coding: latin-1\n# \xe9\n",
    }
    for name, content in {**files, "unrelated.py": b""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    printed = Printed("--driver", f"{tmp_path}/my dice.py:Dice")
    assert printed.container["args"][0] == "--driver=/etc/kubedevice/my dice.py:Dice"
    keys = {each["path"]: each["key"] for each in printed.pod["volumes"][-1]["configMap"]["items"]}
    assert keys.keys() == files.keys()
    config_map = printed.one("ConfigMap")
    assert list(config_map["binaryData"]) == ["dice_notes.py"]
    for name in ("my dice.py", "dice_parts/inner.py"):
        assert config_map["data"][keys[name]].encode() == files[name]

    (tmp_path / "dice_notes.py").write_text("")
    changed = Printed("--driver", f"{tmp_path}/my dice.py:Dice")
    assert changed.one("ConfigMap")["metadata"]["name"] != config_map["metadata"]["name"]
    assert changed.pod["volumes"][-1]["configMap"]["name"] == changed.one("ConfigMap")["metadata"]["name"]
    assert changed.spec["selector"] == printed.spec["selector"]


def test_a_driver_too_large_for_a_config_map(tmp_path):
    (tmp_path / "big.py").write_text(DICE + "#" * 2**20)
    with pytest.raises(InputError, match="1 MiB"):
        Printed("--driver", tmp_path / "big.py")


def test_options_reach_the_pod_as_typed():
    printed = Printed("--driver", EXAMPLES / "lockers.py", "--driver-option=root=/a/$(HOME)", "--host-path=/a")
    assert "--driver-option=root=/a/$$(HOME)" in printed.container["args"]
    assert "/a" in printed.host_paths


def test_nvidia_keeps_its_state_under_the_kubelets_directory():
    printed = Printed("--driver=nvidia", "--kubelet-dir=/k0s", "--runtime-class=nvidia", "--node-selector=a.b/gpu=true")
    assert printed.pod["nodeSelector"] == {"kubernetes.io/os": "linux", "a.b/gpu": "true"}
    assert "/k0s/plugins/gpu.nvidia.com" in printed.host_paths
    assert printed.host_paths.count("/var/run/cdi") == 1
    assert printed.pod["runtimeClassName"] == "nvidia"


@pytest.mark.parametrize("path", [ORIGINAL, UPSTREAM])
def test_a_conversion_keeps_identity_placement_and_devices(path):
    if not path.exists():
        pytest.skip("the public sample is absent")
    before, printed = yaml.safe_load(path.read_text()), Printed("--from", path, "--image=ours:1")
    old_pod = before["spec"]["template"]["spec"]
    assert printed.kinds == ["DaemonSet"]
    assert printed.one("DaemonSet")["metadata"] == before["metadata"]
    assert printed.spec["selector"] == before["spec"]["selector"]
    assert all(printed.pod[key] == value for key, value in old_pod.items() if key not in ("containers", "volumes"))
    assert printed.container["args"] == [*old_pod["containers"][0]["args"], "--api=device-plugin"]
    assert printed.container["image"] == "ours:1"
    assert printed.container["resources"]["limits"] == {"cpu": "500m", "memory": "192Mi"}
    assert printed.container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": 8080}
    assert printed.host_paths[:3] == [f"{KUBELET}/device-plugins", "/dev", f"{KUBELET}/pod-resources"]


def test_a_config_in_a_config_map_gives_the_classes():
    text = "domain: lab.example\nlisten: :9000\ndevices: [{name: fuse, groups: [{paths: [{path: /dev/fuse}]}]}]"
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"config.yaml": text}}
    daemon_set = original(
        {"volumes": [{"name": "config", "configMap": {"name": "it"}}]},
        args=[],
        volumeMounts=[{"name": "config", "mountPath": "/etc/generic-device-plugin"}],
    )
    printed = convert(config_map, daemon_set, flags=["--api=both"])
    assert config_map in printed.objects
    assert printed.one("DeviceClass")["metadata"]["name"] == "lab.example"
    assert printed.pod["serviceAccountName"] == printed.one("ServiceAccount")["metadata"]["name"]
    assert printed.container["livenessProbe"]["httpGet"]["port"] == 9000

    assert f"{KUBELET}/plugins" in convert(daemon_set).host_paths
    with pytest.raises(InputError, match="add its ConfigMap"):
        convert(daemon_set, flags=["--api=both"])


def test_a_converted_daemon_set_can_move_on_to_both_apis_and_to_dra():
    first = convert(original(), flags=["--kubelet-dir=/k0s"])
    both = Printed("--from=-", "--api=both", stdin=first.text)
    assert both.container["args"] == [*first.container["args"][:-2], "--api=both", "--kubelet-dir=/k0s"]
    assert (both.container["image"], both.container["command"]) == ("ours", ["kubedevice", "serve"])
    assert "/k0s/plugins_registry" in both.host_paths
    assert Printed("--from=-", "--api=both", stdin=both.text).objects == both.objects
    dra = Printed("--from=-", "--api=dra", stdin=both.text)
    assert [each for each in dra.container["args"] if each.startswith("--api")] == ["--api=dra"]


def test_the_old_default_domain_is_kept_where_the_tag_shows_it():
    devices = original()["spec"]["template"]["spec"]["containers"][0]["args"][1:]
    assert "--domain=squat.ai" in convert(original(args=devices, image="generic-device-plugin:0.1.0")).container["args"]
    assert "add --domain=squat.ai" in convert(original(args=devices)).warnings
    assert convert(original()).warnings == ""


def test_generous_limits_and_a_loopback_address_are_respected():
    arguments = ["--listen=127.0.0.1:1", "--device={name: ab, groups: [{paths: [{path: /dev/null}]}]}"]
    container = convert(original(args=arguments, resources={"limits": {"memory": "1Gi"}})).container
    assert container["resources"] == {"limits": {"memory": "1Gi"}}
    assert "livenessProbe" not in container


@pytest.mark.parametrize(
    ("objects", "complaint"),
    [
        ([], "there is no DaemonSet"),
        (["text"], "<stdin>: object 1"),
        ([original(args="--device")], r"containers\[0\].args"),
        ([original(args=["--device", "{name: ab, groups: 3}"])], "--device #1:1"),
        ([original(command=["sh", "-c"], args=["generic-device-plugin"])], "through another program"),
        ([original(resources={"limits": {"memory": "lots"}})], "resources.limits.memory"),
    ],
)
def test_what_cannot_be_converted(objects, complaint):
    with pytest.raises(InputError, match=complaint):
        convert(*objects)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "give either"),
        (["--driver=fake", "--from=-"], "give either"),
        (["--driver=fake", "--release=1.29"], "use --api device-plugin"),
        (["--driver=fake", "--release=new"], "not a version"),
        (["--driver=fake", "-n", "My Space"], "lower-case"),
        (["--driver=fake", "--kubelet-dir=kubelet"], "absolute path"),
        (["--driver=fake", "--node-selector=gpu"], "KEY=VALUE"),
        (["--driver=fake", "--image="], "not an image"),
        (["--from", ORIGINAL, "-n", "other"], "must stay there"),
    ],
)
def test_bad_usage(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        Printed(*arguments)


@pytest.mark.parametrize(("release", "kind"), [("1.34", "DeviceClass"), ("1.30", "ResourceClass")])
def test_the_classes_alone(release, kind):
    result = CliRunner().invoke(manifests, ["--driver=fake", "--classes-only", f"--release={release}"])
    objects = list(yaml.safe_load_all(result.stdout))
    assert Printed("--driver=fake", f"--release={release}").one(kind) in objects
    assert all(each["kind"].startswith(kind) for each in objects)
    assert result.stderr == ""


@pytest.mark.parametrize("arguments", [["--faults"], ["--driver=fake", "--api=device-plugin"]])
def test_only_dra_drivers_have_classes(arguments):
    with pytest.raises(InputError, match="needs a --driver that serves DRA"):
        Printed("--classes-only", *arguments)
