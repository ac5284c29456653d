"""Rules for a driver that is also a plugin of the container runtime, through NRI."""

import asyncio
import secrets
from contextlib import suppress

from kubedevice.conformance import pods, steps
from kubedevice.conformance.failures import Advice, Broken, Skip
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, dra_rule
from kubedevice.kubelet.nri.adaptation import NriError
from kubedevice.kubelet.nri.runtime import RunningSandbox
from kubedevice.wire.nri import REQUEST_SECONDS, Container, Event, State
from kubedevice.wire.values import WireError


@dra_rule(
    "nri-pod-starts",
    "A pod whose claim is prepared gets its sandbox and its container",
    "The pod stays in ContainerCreating",
)
async def pod_starts(harness: Harness) -> str:
    return f"a pod with a claim starts, and has {(await pods.usual_work(harness)).holder}"


@dra_rule(
    "nri-in-time",
    f"Each NRI call is answered within the runtime's {REQUEST_SECONDS:g} s",
    "The runtime drops the plugin and goes on without it, or the pod waits for the kubelet's next try",
)
async def in_time(harness: Harness) -> None:
    if (await pods.usual_work(harness)).was_slow:
        raise Advice(
            "sandbox_started() takes longer than the runtime waits, so the container's first creation is refused"
        )


@dra_rule(
    "nri-gives-back",
    "Once a pod has ended, its links are back on the host, its CPUs are free, and the next pod gets as much",
    "Each pod costs the node a link or some CPUs for good",
)
async def gives_back(harness: Harness) -> None:
    await pods.usual_work(harness)


@dra_rule(
    "nri-other-pods",
    "Pods without a claim start, also in the host's network, and are treated alike whenever they start",
    "No pod can start on the node, or a new pod runs on CPUs that another has claimed",
)
async def other_pods(harness: Harness) -> None:
    scene = await pods.scene(harness)
    await scene.start("beside another pod")
    for host_network in (False, True):
        await (late := pods.claimless_pod(harness, host_network)).start()
        usual = scene.usual.neighbour._replace(links=0) if host_network else scene.usual.neighbour
        await late.require(usual, "if it starts after one with a claim")
        await harness.runtime.remove_sandbox(late.uid)
    await scene.require_usual("once other pods have come and gone")
    pods.require_answers(harness)


@dra_rule(
    "nri-repeatable",
    "A container that restarts gets the same again, and so does a new sandbox of the same pod",
    "After a crash of its container or sandbox, the pod cannot start or lacks its device",
)
async def repeatable(harness: Harness) -> None:
    scene = await pods.scene(harness)
    await scene.start("the first time")
    await harness.runtime.remove_container(scene.holder.uid, pods.MAIN)
    await scene.start("when its container restarts")
    await harness.runtime.remove_sandbox(scene.holder.uid)
    await scene.start("in a second sandbox")
    await scene.finish("after a second sandbox")


@dra_rule(
    "nri-stop-without-start",
    "The end of a container or sandbox that never started is accepted, also twice",
    "The plugins that come later miss the call, and the runtime logs errors",
)
async def stop_without_start(harness: Harness) -> None:
    scene, adaptation = await pods.scene(harness), harness.runtime.adaptation
    sandbox = harness.runtime.described(RunningSandbox(secrets.token_hex(32), scene.holder.pod, is_stopped=True))
    container = Container(id=secrets.token_hex(32), sandbox_id=sandbox.id, name=pods.MAIN, state=State.STOPPED)
    ends = {Event.StopContainer: container, Event.StopPodSandbox: None, Event.RemoveContainer: container}
    for event, subject in [*ends.items(), (Event.RemovePodSandbox, None)] * 2:
        with suppress(NriError):
            async with adaptation.lock:
                harness.runtime.update((await adaptation.send(event, sandbox, subject)).updates)
    pods.require_answers(harness)
    await scene.start("after the end of a sandbox that never started")


@dra_rule(
    "nri-kill-while-starting",
    "After a kill during RunPodSandbox, the driver finishes or redoes its work",
    "The pod cannot start, or its link is lost",
    Stage.RESTARTS,
)
async def kill_while_starting(harness: Harness) -> None:
    if not (await pods.usual_work(harness)).sandbox_seconds:
        raise Skip("the driver does not subscribe to RunPodSandbox")
    for share in (0.25, 0.75):
        scene = await pods.scene(harness)
        starting = asyncio.create_task(harness.runtime.run_sandbox(scene.holder.pod))
        try:
            await asyncio.sleep(scene.usual.sandbox_seconds * share)
            harness.kill()
        finally:
            await asyncio.gather(starting, return_exceptions=True)
        await pods.connected(harness, "after a kill")
        await scene.start("after a kill during RunPodSandbox")
        await scene.finish("after a kill during RunPodSandbox")
        await harness.release_claims()


@dra_rule(
    "nri-driver-restart",
    "After a kill the driver leaves running pods as they are, and catches up on those that started or ended",
    "Each restart of the driver disturbs running pods, or loses the links and CPUs of those that end",
    Stage.RESTARTS,
)
async def driver_restart(harness: Harness) -> None:
    scene = await pods.scene(harness)
    await scene.start("before a restart")
    harness.kill()
    await (late := pods.claimless_pod(harness)).start("while the driver is away")
    await pods.connected(harness, "after a kill")
    await harness.watch_for(harness.timeouts.quiet / 2)
    await scene.require_usual("after a restart of the driver")
    await late.require(scene.usual.neighbour, "if it started while the driver was away")
    harness.kill()
    await harness.runtime.remove_sandbox(scene.holder.uid)
    await pods.connected(harness, "after a kill")
    await scene.finish("after a pod that ended while the driver was away")


@dra_rule(
    "nri-driver-away",
    "A pod with a claim does not start without its set-up while the driver is away, and gets it afterwards",
    "A pod runs without its link or its CPUs, and nothing says so",
    Stage.RESTARTS,
)
async def driver_away(harness: Harness) -> None:
    scene = await pods.scene(harness)
    harness.kill()
    has_started = await scene.holder.starts()
    if has_started and (found := await scene.holder.setup()) != scene.usual.holder:
        raise Broken(f"a pod started while the driver was away, with {found} in place of {scene.usual.holder}")
    await pods.connected(harness, "after a kill")
    await scene.start("once the driver is back")
    await scene.finish("after a pod whose sandbox started while the driver was away")
    if has_started and not any(scene.usual.holder):
        raise Skip("a pod starts while the driver is away, but nothing shows whether it then lacks anything")


@dra_rule(
    "nri-runtime-restart",
    "The driver connects again after a restart of the runtime, and cleans up after pods whose end it is not told of",
    "After a restart of containerd no pod is set up, or the links of older pods are lost",
    Stage.RESTARTS,
)
async def runtime_restart(harness: Harness) -> None:
    scene = await pods.scene(harness)
    await scene.start("before a restart")
    await _stop_runtime(harness)
    await harness.runtime.start_serving()
    await pods.connected(harness, "after a restart of the runtime")
    await scene.require_usual("after a restart of the runtime")
    await scene.finish("after a restart of the runtime")


@dra_rule(
    "nri-off",
    "While the runtime has NRI off, a prepare fails and says so",
    "Pods run without their set-up, or wait with no word of the cause",
    Stage.RESTARTS,
)
async def off(harness: Harness) -> str | None:
    await pods.usual_work(harness)
    await pods.connected(harness, "after a restart")
    driver, claim = await harness.dra(), await steps.new_claim(harness)
    try:
        await _stop_runtime(harness)
        if not harness.processes:
            return "the driver exits without NRI"
        try:
            answer = (await driver.prepare(claim)).get(claim.ref.uid)
        except WireError as error:
            if error.code == "DEADLINE_EXCEEDED":
                raise
            refusal = str(error)
        else:
            refusal = answer.error if answer else "no answer under its uid"
    finally:
        await harness.runtime.start_serving()
    if not refusal:
        raise Broken(f"{claim} was prepared though the runtime has no NRI socket")
    if "nri" not in refusal.lower():
        raise Advice(f"the error does not mention NRI: {refusal}")
    return None


async def _stop_runtime(harness: Harness) -> None:
    """Many plugins exit when they lose the connection, and leave it to their pod to start them again."""
    await harness.runtime.stop_serving()
    harness.transcript.note("stopped the container runtime")
    try:
        await harness.watch_for(harness.timeouts.quiet)
    except Broken:
        harness.kill()
