"""The manifests of a file with a Controller. tests/real/test_deployed_controller.py runs them."""

import copy
import json

import pytest

from kubedevice.deploy.leftovers import Installed, leftovers
from kubedevice.deploy.pods import labels_for
from kubedevice.model.problems import InputError
from tests.deploy.printed import Printed
from tests.support.array import ARRAY, CONTROLLER, DRIVER, array
from tests.support.command import call

NAME = "kubedevice-array-example-com"


def test_the_controller_has_the_drivers_file_and_nothing_of_a_node(tmp_path):
    printed = Printed("--driver", array(tmp_path), "--driver-option=disks=3", "--node-selector=a=b", "--host-path=/x")
    template = printed.one("Deployment")["spec"]["template"]
    pod, [container] = template["spec"], template["spec"]["containers"]
    assert container["args"][:3] == ["--controller", "--driver=/etc/kubedevice/array.py", "--driver-option=disks=3"]
    assert [each.keys() - {"name"} for each in pod["volumes"]] == [{"emptyDir"}, {"configMap"}]
    assert pod["volumes"][1] in printed.pod["volumes"]
    assert (pod["serviceAccountName"], printed.pod["serviceAccountName"]) == (f"{NAME}-controller", NAME)
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert not printed.spec["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()


def test_a_controller_alone_gets_no_daemon_set(tmp_path, capsys):
    done = call(capsys, "manifests", "--driver", array(tmp_path, CONTROLLER), "-o", "json")
    names = {each["kind"]: each["metadata"]["name"] for each in json.loads(done.stdout)["items"]}
    assert ("DaemonSet" in names, names["Deployment"], names["DeviceClass"]) == (False, f"{NAME}-controller", ARRAY)


@pytest.mark.parametrize("flag", ["--api=device-plugin", "--release=1.30"])
def test_a_cluster_without_such_pools_is_refused(tmp_path, flag):
    with pytest.raises(InputError, match=r"needs DRA, on Kubernetes 1\.31 or later"):
        Printed("--driver", array(tmp_path), flag)


def installed(*applied, revisions=(), **status):
    """After the last of them has been rolled out."""
    objects = {(it["kind"], it["metadata"]["name"]): copy.deepcopy(it) for each in applied for it in each.objects}
    for each in objects.values():
        each["metadata"] |= {"uid": "uid", "generation": 1}
        each["status"] = {"observedGeneration": 1} | status
    daemon_set = objects.pop(("DaemonSet", NAME))
    return Installed(list(objects.values()), [daemon_set], [], [each.one("Deployment") for each in revisions])


def test_leftovers_follow_the_controller(tmp_path):
    old, new = (Printed("--driver", array(tmp_path, bind=line)) for line in ("1", "2"))
    alone = "from kubedevice import Driver" + DRIVER + "    def discover(self): return []"
    without = Printed("--driver", array(tmp_path, alone))

    def kinds(printed, cluster):
        return [each["kind"] for each in leftovers(printed.objects, labels_for(ARRAY), cluster)]

    assert kinds(new, installed(old, new, revisions=[old, new])) == []
    assert kinds(new, installed(old, new, revisions=[new])) == ["ConfigMap"]
    assert {"Deployment", "Role", "ServiceAccount"} <= set(kinds(without, installed(new, without)))
    with pytest.raises(InputError, match=f"the Deployment {NAME}-controller is not rolled out"):
        kinds(new, installed(new, replicas=3, updatedReplicas=2))
