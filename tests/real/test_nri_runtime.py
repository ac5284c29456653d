"""Our runtime makes the NRI calls that containerd makes. Run it inside tools/realcluster."""

import asyncio
import json
import subprocess

import pytest

from kubedevice.wire.paths import NodePaths
from tests.support.nri_story import STORY, manifest, story
from tests.support.real import get, kubectl, wait_until_running

pytestmark = pytest.mark.real


class RealNode:
    socket = NodePaths().nri_socket

    async def create(self, name, container, **spec):
        await asyncio.to_thread(kubectl, "create", "-f", "-", stdin=json.dumps(manifest(name, container, **spec)))

    async def running(self, name):
        await asyncio.to_thread(wait_until_running, name)

    async def delete(self, *names):
        await asyncio.to_thread(kubectl, "delete", "pod", *names)

    async def restart_runtime(self):
        await asyncio.to_thread(subprocess.check_call, ["restart-containerd"])

    async def cpus(self, pod):
        [status] = (await asyncio.to_thread(get, "pod", pod))["status"]["containerStatuses"]
        command = ["ctr", "-n", "k8s.io", "containers", "info", status["containerID"].removeprefix("containerd://")]
        spec = json.loads(await asyncio.to_thread(subprocess.check_output, command))["Spec"]
        return spec["linux"]["resources"].get("cpu", {}).get("cpus", "")


def test_containerd_tells_the_story_that_our_runtime_is_held_to():
    assert asyncio.run(story(RealNode()))[0] == STORY
