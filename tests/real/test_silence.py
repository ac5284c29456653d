"""A driver whose connections to the API server stay open and carry nothing more."""

import time

import pytest

from tests.support.proxy import proxying
from tests.support.real import DICE, EXAMPLES, delete_pods, kubectl, published, serving, start_pod, wait_for

pytestmark = pytest.mark.real

PROMISED_SECONDS = 45


def test_a_pod_starts_and_slices_return(tmp_path):
    with (
        proxying(tmp_path) as proxy,
        serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py", "--kubeconfig", proxy.kubeconfig),
    ):
        devices = wait_for("the slices", lambda: published(DICE))
        start_pod("before", DICE)

        # A call finds this silence.
        proxy.go_silent()
        began = time.monotonic()
        start_pod("during", DICE)
        assert time.monotonic() - began < PROMISED_SECONDS

        # Only the watch can find this one.
        proxy.go_silent()
        began = time.monotonic()
        kubectl("delete", "resourceslices", "--field-selector", f"spec.driver={DICE}")
        wait_for("the slices to return", lambda: published(DICE) == devices)
        assert time.monotonic() - began < PROMISED_SECONDS
        delete_pods("before", "during")
