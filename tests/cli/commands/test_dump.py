import asyncio

import pytest

from tests.support.api import running_api
from tests.support.manifests import device_class, gpus, node, pod, resource_slice, running, template, wish

HERE = {"namespace": "default"}


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_a_dump_answers_as_its_cluster_does(shell, output):
    asked = "-f", shell.manifests(template("t", wish()), pod("p", templates=["t"]), pod("q", limits={"cpu": "4"}))
    connection = "--kubeconfig", shell.directory / "kubeconfig"

    async def scenario():
        async with running_api() as (server, _):
            for each in node(), device_class(), resource_slice(gpus(1)), running("x", meta=HERE, limits={"cpu": "6"}):
                server.restore(each)
            server.write_kubeconfig(connection[1])
            commands = ("dump", *connection, "-o", output), ("plan", "--live", *connection, *asked)
            return [await asyncio.to_thread(shell, *each) for each in commands]

    dumped, live = asyncio.run(scenario())
    assert (dumped.returncode, dumped.stderr) == (0, "")
    assert live.stdout.endswith("1 of 2 pods fit\n")
    offline = shell("plan", "-f", shell.write("dump", dumped.stdout), *asked)
    assert (offline.returncode, offline.stdout, offline.stderr) == (1, live.stdout, live.stderr)
    both = shell("plan", "-f", "dump", "--live", *connection)
    assert (both.returncode, "either it or --live" in both.stderr) == (2, True)
