"""An NRI plugin that records its calls, and a story that it hears alike from containerd and from our runtime."""

import asyncio
import contextlib
import os

from kubedevice.wire.nri import Cpuset, Event, Reply, serve_plugin
from kubedevice.wire.ttrpc import Refusal
from kubedevice.wire.values import WireError
from tests.support.waiting import eventually


class RecordingPlugin:
    """`script` has, by event and pod or container name, a Reply, an error to raise, or a function to await."""

    def __init__(self, socket, name="recorder", index="50", events=frozenset(Event), script=()):
        self.socket, self.name, self.index, self.events, self.script = socket, name, index, events, dict(script)
        self.calls, self.listings, self.ids, self.namespaces = [], [], {}, {}

    @contextlib.asynccontextmanager
    async def connected(self):
        """It connects again whenever it is dropped."""

        async def serve():
            while True:
                with contextlib.suppress(WireError):
                    await serve_plugin(self.socket, self.name, self, self.index)
                await asyncio.sleep(0.05)

        task, known = asyncio.create_task(serve()), len(self.listings)
        try:
            await eventually(lambda: len(self.listings) > known)
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def synchronize(self, pods, containers, seconds):
        self.namespaces |= {each.name: each.network_namespace for each in pods if each.network_namespace}
        self.ids |= {each.name: each.id for each in containers}
        self.listings.append(({each.name: each for each in pods}, {each.name: each for each in containers}))
        return self.script.get("Synchronize", dict)()

    async def handle(self, event, pod, container, seconds):
        if pod.network_namespace:
            self.namespaces[pod.name] = pod.network_namespace
        if container:
            self.ids[container.name] = container.id
            # In containerd, the state of a container that ends is a matter of timing.
            is_ending = event in (Event.StopContainer, Event.RemoveContainer)
            detail = container.name + f" {container.state.name} {container.cpuset.cpus}" * (not is_ending)
        else:
            told = {None: "untold", "": "host's"}.get(pod.network_namespace, "told")
            detail = f"{told} {'there' if os.path.exists(self.namespaces.get(pod.name, '')) else 'absent'}"
        self.calls.append((pod.name, f"{event.name} {detail}".strip()))
        answer = self.script.get((event, (container or pod).name), Reply())
        if isinstance(answer, Exception):
            raise answer
        return await answer() if callable(answer) else answer

    def of(self, pod):
        return [call for name, call in self.calls if name == pod]


def _life(name):
    starting = ("Create", "UNKNOWN"), ("PostCreate", "CREATED"), ("Start", "CREATED"), ("PostStart", "RUNNING")
    return [*(f"{verb}Container {name} {state}" for verb, state in starting), f"StopContainer {name}"]


_RUN = "RunPodSandbox told there"
STORY = {
    "listed": [True, "RUNNING"],
    "plain": [_RUN, *_life("init")[:3], "StopContainer init", *_life("main"), "StopPodSandbox untold there"],
    "host": ["RunPodSandbox host's absent", *_life("host"), "StopPodSandbox untold absent"],
    "no-sandbox": [_RUN, "StopPodSandbox told there", "RemovePodSandbox told there"],
    "no-container": [_RUN, _life("no-container")[0], "StopContainer no-container", "RemoveContainer no-container"],
    "pinned": [_RUN, _life("pinned")[0], "PostCreateContainer pinned CREATED 1"],
    "slow": [_RUN, _life("slow")[0]],
    "CPUs of slow": {"at first": "", "beside another": "1", "after that": "0-1", "listed": "0-1", "synchronized": "0"},
    "after a restart": ["StopContainer slow"],
}


async def story(node):
    """Returns what a plugin hears, as in STORY, and the plugin.

    `node` has a `socket`, and can `create` a pod, wait until it is `running`, `delete` it, tell its `cpus`,
    and `restart_runtime`.
    """

    async def hang():
        await asyncio.sleep(3)
        return Reply(cpuset=Cpuset("0"))

    script = {
        (Event.StopPodSandbox, "plain"): Refusal("no"),
        (Event.RunPodSandbox, "no-sandbox"): Refusal("no"),
        (Event.CreateContainer, "no-container"): Refusal("no"),
        (Event.CreateContainer, "pinned"): Reply(cpuset=Cpuset("1")),
        (Event.CreateContainer, "slow"): hang,
    }
    await node.create("early", "early")
    await node.running("early")
    async with RecordingPlugin(node.socket, script=script).connected() as plugin:
        [(pods, containers)] = plugin.listings
        heard = {"listed": [os.path.exists(pods["early"].network_namespace), containers["early"].state.name]}
        await node.create("plain", "main", initContainers=["init"])
        await node.create("host", "host", hostNetwork=True)
        troubled = "no-sandbox", "no-container", "pinned"
        for name in troubled:
            await node.create(name, name)
            await eventually(lambda name=name: len(plugin.of(name)) >= len(STORY[name]), 60)
            heard[name] = plugin.of(name)[: len(STORY[name])]
        for name in ("plain", "host"):
            await node.running(name)
        await node.delete("plain", "host", "early", *troubled)
        for name in ("plain", "host"):
            # A real kubelet removes what has ended at its leisure, and a short container may end before its PostStart.
            untimely = "Remove", "PostStartContainer init"
            heard[name] = [each for each in plugin.of(name) if not each.startswith(untimely)]
        await node.create("slow", "slow")
        await node.running("slow")
        await eventually(lambda: len(plugin.listings) == 2)
        heard |= {"slow": plugin.of("slow")[:2], "CPUs of slow": await _updates(node, plugin)}
        before = len(plugin.of("slow"))
        await node.delete("slow")
        heard["after a restart"] = [each for each in plugin.of("slow")[before:] if not each.startswith("Remove")]
    return heard, plugin


async def _updates(node, plugin):
    """The CPUs of the pod `slow` as the plugin updates it in each kind of answer."""

    def update(cpus):
        return {plugin.ids["slow"]: Cpuset(cpus)}

    async def changes_from(before):
        async def changed():
            return (now := await node.cpus("slow")) != before and now

        return await eventually(changed, 60)

    plugin.script |= {
        (Event.CreateContainer, "another"): Reply(updates=update("1")),
        (Event.StopContainer, "another"): Reply(updates=update("0-1")),
        "Synchronize": lambda: update("0"),
    }
    cpus = {"at first": await node.cpus("slow")}
    await node.create("another", "another")
    await node.running("another")
    cpus["beside another"] = await node.cpus("slow")
    await node.delete("another")
    cpus["after that"] = await changes_from(cpus["beside another"])
    await node.restart_runtime()
    cpus["synchronized"] = await changes_from(cpus["after that"])
    return cpus | {"listed": plugin.listings[-1][1]["slow"].cpuset.cpus}


def manifest(name, container, initContainers=(), **spec):
    image = {"image": "localhost/busybox:test"}
    spec |= {
        "nodeName": "node-1",
        "containers": [{"name": container, **image}],
        "initContainers": [{"name": each, "command": ["true"], **image} for each in initContainers],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
