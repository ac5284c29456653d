"""A controller under the pytest fixtures."""

import pytest

from kubedevice import InputError
from kubedevice.drivers.loading import load
from kubedevice.testing import Cluster, PodFailed
from tests.support.array import ARRAY, array, diary, life_of
from tests.support.manifests import node, pod, template, wish
from tests.support.waiting import eventually_sync


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.cluster(nodes=3)
def test_a_device_moves_between_the_nodes_that_reach_it(cluster, tmp_path):
    cluster.add_driver(array(tmp_path, nodes="Nodes(labels={'rack': 'a'})"))
    cluster.apply(template("t", wish(of=ARRAY)), *(node(it, {"rack": "a", "is": it}) for it in ("node-2", "node-3")))
    assert [cluster.devices(each) for each in ("node-1", "node-2")] == [[], ["disk-0", "disk-1"]]
    for name in ("node-3", "node-2"):
        cluster.apply(pod("p", templates=["t"], nodeSelector={"is": name}))
        assert cluster.wait_for_pod("p").containers["main"].env == {"AT": name}
        cluster.restart_drivers()
        cluster.delete_pod("p")
        assert diary(tmp_path)[-4:] == life_of("disk-0", name)


def test_a_reboot_prepares_again_without_another_bind_and_the_end_unbinds(tmp_path):
    with Cluster() as cluster:
        cluster.add_driver(array(tmp_path))
        name = cluster.run_pod().name
        cluster.reboot()
        cluster.wait_for_pod(name)
    assert [each.split()[0] for each in diary(tmp_path)] == ["bind", "prepare", "prepare", "unprepare", "unbind"]


def test_a_pod_that_waits_for_its_device_at_the_end_leaves_nothing_attached(tmp_path):
    with Cluster() as cluster:
        cluster.add_driver(array(tmp_path, bind="time.sleep(0.3)"))
        cluster.apply(template("t", wish(of=ARRAY)), pod("p", templates=["t"]))
        eventually_sync(lambda: diary(tmp_path))
    assert diary(tmp_path) == ["bind disk-0 node-1", "unbind disk-0 node-1"]


def test_the_errors_of_bind_and_unbind_reach_the_test(cluster, tmp_path):
    failing = "if os.path.exists('{0}'): raise OSError('no {0}')".format
    cluster.add_driver(array(tmp_path, bind=failing("bind"), unbind=failing("unbind")))
    (tmp_path / "bind").touch()
    with pytest.raises(PodFailed, match=r"bind\(\) raised OSError: no bind"):
        cluster.run_pod()
    (tmp_path / "bind").rename("unbind")
    name = cluster.run_pod().name
    with pytest.raises(PodFailed, match=r"may still be attached to node-1: unbind\(\) raised OSError: no unbind"):
        cluster.delete_pod(name)
    (tmp_path / "unbind").unlink()


def test_a_controller_and_its_driver_may_be_added_apart(cluster, tmp_path):
    driver, controller = load(str(array(tmp_path)), {})
    with pytest.raises(TypeError, match=r"is not a Driver: .* add_controller"):
        cluster.add_driver(controller)
    cluster.add_controller(controller)
    with pytest.raises(InputError, match=r"the controllers .* have the same name"):
        cluster.add_controller(type(controller))
    cluster.add_driver(driver)
    assert cluster.run_pod().containers["main"].env == {"AT": "node-1"}
