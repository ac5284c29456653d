"""`serve --controller` as a process."""

import signal
import subprocess
import sys
from pathlib import Path

from tests.support.daemon import daemon, dra_flags
from tests.support.node import on_a_node
from tests.support.pools import allocate, waiting

EXAMPLE = Path(__file__).parents[3] / "examples" / "fabric.py"
LEADER = 'kubedevice_controller_leader{driver="fabric.example.com"}'
BLOCKED = """
import asyncio, threading
from kubedevice.sdk.daemon.serve_controller import end_process_at

async def main():
    now = asyncio.get_running_loop().time()
    end_process_at(now + 0.05)
    end_process_at(None)
    await asyncio.sleep(0.1)
    print("called off", flush=True)
    end_process_at(now)
    threading.Event().wait()

asyncio.run(main())
"""


@on_a_node
async def test_both_replicas_are_ready_and_only_the_leader_acts(node, tmp_path):
    node.driver_name = "fabric.example.com"
    [kubeconfig, _] = await dra_flags(node)
    arguments = "--controller", f"--driver={EXAMPLE}", f"--driver-option=fabric={tmp_path}", kubeconfig
    async with daemon(node, *arguments) as leader:
        await leader.said("serving the controller")
        async with daemon(node, *arguments) as other:
            await other.said("serving the controller")
            allocate(node, "c", waiting("disk-1", pool="array-a"))
            await leader.said("bound array-a/disk-1 on node-1 for the claim default/c")
            assert (tmp_path / "disk-1").read_text() == "node-1"
            assert [(await each.get("/readyz"))[0] for each in (leader, other)] == [200, 200]
            binds = 'kubedevice_operations_total{operation="bind"}'
            metrics = [await each.metrics() for each in (leader, other)]
            assert [(each[LEADER], each[binds]) for each in metrics] == [(1, 1), (0, 0)]
            assert metrics[0]['kubedevice_controller_devices{pool="array-a"}'] == 4
        leader.process.terminate()
        assert await leader.process.wait() == 0


def test_the_deadline_ends_a_process_whose_loop_is_blocked():
    done = subprocess.run([sys.executable, "-c", BLOCKED], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (signal.SIGALRM, "called off\n")
