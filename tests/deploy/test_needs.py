"""What a driver's class declares for `manifests`."""

import json

import pytest

from kubedevice.model.problems import InputError
from kubedevice.system.telemetry.probe_server import Address
from tests.deploy.printed import Printed
from tests.support.command import EXAMPLES

DICE = "from kubedevice import HostPath\n" + (EXAMPLES / "dice.py").read_text()
SERVES = 'def extended_resources(self): return {"dice.example.com": "example.com/die"}'


@pytest.fixture
def declaring(tmp_path):
    def write(*lines):
        path = tmp_path / f"dice{len(list(tmp_path.iterdir()))}.py"
        path.write_text(DICE + "".join(f"    {each}\n" for each in lines))
        return f"--driver={path}"

    return write


def test_a_class_that_declares_nothing_is_privileged_and_has_dev(declaring):
    printed = Printed(declaring())
    assert printed.container["securityContext"] == {"privileged": True}
    assert printed.mounts()["/dev"] == {"path": "/dev", "type": "Directory"}
    assert "hostNetwork" not in printed.pod


def test_without_privileges_dev_must_be_asked_for(declaring):
    printed = Printed(declaring("privileged = False"))
    assert printed.container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert "/dev" not in printed.mounts()
    assert Printed(declaring("privileged = False", 'host_paths = ["/dev/ttyS0"]')).mounts()["/dev"]["path"] == "/dev"


@pytest.mark.parametrize(
    ("declared", "place", "mount"),
    [
        ('"/srv//a/"', "/srv/a", {"path": "/srv/a", "type": "DirectoryOrCreate"}),
        ('HostPath("/srv/a.d", read_only=True)', "/srv/a.d", {"type": "Directory", "readOnly": True}),
        ('"/etc/a.conf"', "/etc/a.conf", {"type": "File"}),
        ('"/run/a.sock"', "/run/a.sock", {"type": "Socket"}),
        ('HostPath("/etc/machine-id", type="File")', "/etc/machine-id", {"type": "File"}),
        (
            'HostPath("/", mount_path="/node", read_only=True, mount_propagation="HostToContainer")',
            "/node",
            {"path": "/", "type": "Directory", "readOnly": True, "mountPropagation": "HostToContainer"},
        ),
    ],
)
def test_host_paths(declaring, declared, place, mount):
    assert Printed(declaring(f"host_paths = [{declared}]")).mounts()[place] == {"path": place} | mount


@pytest.mark.parametrize(
    ("given", "path", "kind"),
    [("/a", "/a", "DirectoryOrCreate"), ("/a.conf", "/a.conf", "File"), ("/a:b:Socket", "/a:b", "Socket")],
)
def test_the_flag_gives_each_path_a_type_too(given, path, kind):
    assert Printed("--driver=fake", "--host-path", given).mounts()[path] == {"path": path, "type": kind}


def test_a_constructor_may_declare(declaring):
    driver = declaring("def __init__(self, root: str): self.host_paths, self.host_network = [root], True")
    printed = Printed(driver, "--driver-option=root=/srv/b")
    assert "/srv/b" in printed.mounts()
    assert printed.pod["hostNetwork"]


def test_drivers_in_the_nodes_network_listen_on_loopback_and_apart(declaring):
    addresses = set()
    for name in ("a.example.com", "b.example.com"):
        printed = Printed(declaring(f"name = {name!r}", "host_network = True"))
        assert (printed.pod["hostNetwork"], printed.pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
        assert printed.spec["updateStrategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
        assert "ports" not in printed.container
        [address] = (Address.parse(each[9:]) for each in printed.container["args"] if each.startswith("--listen="))
        assert address.host.startswith("127.")
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert (printed.container[probe]["httpGet"]["host"], printed.container[probe]["httpGet"]["port"]) == address
        addresses.add(address)
    assert len(addresses) == 2


@pytest.mark.parametrize(("release", "name"), [("1.33", None), ("1.34", "example.com/die")])
def test_an_extended_resource_is_printed_where_the_field_exists(declaring, release, name):
    device_class = Printed(declaring(SERVES), "--release", release).one("DeviceClass")
    assert device_class["spec"].get("extendedResourceName") == name


@pytest.mark.parametrize("api", [[], ["--api=dra"]])
def test_run_serves_the_extended_resource(declaring, shell, tmp_path, api):
    container = {"name": "main", "image": "it", "resources": {"limits": {"example.com/die": 1}}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": {"containers": [container]}}
    (tmp_path / "pod.json").write_text(json.dumps(pod))
    done = shell("run", declaring(SERVES), *api, "-f", tmp_path / "pod.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "DIE=die-0" in done.stdout


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (['host_paths = "/a"'], "host_paths must be a list"),
        (['host_paths = ["a"]'], r"host_paths\[0\] must be an absolute path"),
        (["host_paths = [3]"], r"host_paths\[0\] must be str"),
        (['host_paths = ["/usr"]'], "would hide the image's own /usr"),
        (['host_paths = [HostPath("/a", type="")]'], "type must be one of"),
        (['host_paths = [HostPath("/a", mount_propagation="Bidirectional")]', "privileged = False"], "needs privil"),
        (['host_network = "no"'], "host_network must be bool"),
        (["privileged = None"], "privileged must be bool"),
        ([SERVES.replace("dice.", "dise.")], "did you mean"),
        ([SERVES.replace("example.com/die", "die")], "not a name such as"),
    ],
)
def test_bad_declarations(declaring, lines, complaint):
    with pytest.raises(InputError, match=complaint):
        Printed(declaring(*lines))


@pytest.mark.parametrize(
    ("lines", "nri", "namespaces", "own"),
    [
        ((), False, None, None),
        (("def adjust_container(self, grants, container): pass",), True, None, None),
        (("def sandbox_started(self, grant, pod): pass",), True, "HostToContainer", "Bidirectional"),
        (("def sandbox_stopping(self, grant, pod): pass", "privileged = False"), True, "HostToContainer", None),
    ],
)
def test_only_a_driver_with_nri_gets_its_socket_and_the_pods_namespaces(declaring, lines, nri, namespaces, own):
    mounts = {
        each["mountPath"]: each.get("mountPropagation") for each in Printed(declaring(*lines)).container["volumeMounts"]
    }
    found = "/var/run/nri" in mounts, mounts.get("/var/run/netns"), mounts["/var/lib/kubelet/plugins/dice.example.com"]
    assert found == (nri, namespaces, own)


def test_a_driver_with_nri_is_not_deployed_as_a_device_plugin(declaring):
    with pytest.raises(InputError, match=r"has adjust_container\(\), which needs --api dra"):
        Printed(declaring("def adjust_container(self, grants, container): pass"), "--api=both")
