"""A control plane upgrade under a running driver. Run it inside tools/realcluster."""

import subprocess
from pathlib import Path

import pytest

from tests.support.proxy import proxying
from tests.support.real import cdi_files, delete_pods, inside, published, serving, slices, start_pod, wait_for

pytestmark = pytest.mark.real

CARD = "card.example.com"


def test_a_running_pod_keeps_its_device_through_an_upgrade_and_later_sweeps(tmp_path):
    # Without the kubelet's checkpoint in sight, each sweep has only the API server to ask.
    (kubelet := Path("/run/kubelet-sockets")).mkdir()
    for name in ("plugins", "plugins_registry"):
        (kubelet / name).symlink_to(f"/var/lib/kubelet/{name}")
    (root := tmp_path / "card").mkdir()
    driver = ("--driver", Path(__file__).with_name("card.py"), f"--driver-option=root={root}")
    driver += ("--driver-option=sizes=a=1,b=1", "--kubelet-dir", kubelet)

    def sweep_twice():
        def count():
            return sum(path.endswith("/resourceclaims/before") for _, path in proxy.requests)

        enough = count() + 2
        wait_for("two sweeps", lambda: count() >= enough or not (root / "a").exists())
        assert (root / "a").exists()
        assert (len(cdi_files(CARD)) > 0, inside("before", "echo $PART")) == (True, "a")

    with proxying(tmp_path) as proxy:
        proxy.serve("v1beta2")
        with serving(tmp_path, CARD, *driver, "--kubeconfig", proxy.kubeconfig) as served:
            start_pod("before", CARD)
            proxy.serve("v1")
            sweep_twice()
            start_pod("after", CARD)
            assert inside("after", "echo $PART") == "b"

            [old] = slices(CARD)
            subprocess.run(["restart-kubelet"], check=True)
            served.wait_for_registration(2)
            wait_for("new slices", lambda: any(x["metadata"]["uid"] != old["metadata"]["uid"] for x in slices(CARD)))
            assert list(published(CARD)) == ["a", "b"]
            sweep_twice()
            delete_pods("before", "after")
            assert list(root.iterdir()) == []
