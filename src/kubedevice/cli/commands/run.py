"""`kubedevice run`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.analysis.answers import Plan, PodPlan, ReleaseUsed
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.release import in_release
from kubedevice.analysis.workload_verdicts import WorkloadVerdicts
from kubedevice.cli.command_options import RunOptions
from kubedevice.cli.drivers import Launcher
from kubedevice.cli.inputs import gather_inputs
from kubedevice.cli.render import log_as_warnings, warn
from kubedevice.cli.render.plan import report_run
from kubedevice.cli.signals import run_until_interrupted
from kubedevice.cluster.embedded import Options
from kubedevice.cluster.run import run_pods
from kubedevice.model.core import Pod
from kubedevice.model.releases import DEFAULT_RELEASE, VERIFICATION, parse_release
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.scenario import DEFAULT_NODE, Scenario

if TYPE_CHECKING:
    from kubedevice.cluster.image_pulls import Puller
    from kubedevice.credentials.pulling import Decision


def run(options: RunOptions, launcher: Launcher) -> int:
    runners, drivers = launcher.runners, options.drivers
    inputs = gather_inputs(options.sources)
    inputs.refuse_gaps()
    release = None if options.release is None else parse_release(options.release)
    inputs = in_release(inputs, release, ",".join(options.gates))
    configuration = inputs.configuration
    scenario = inputs.scenario([DEFAULT_NODE] if runners else [], needs_pods=not inputs.manifests.unexpanded)
    warnings = list(launcher.kubelet_config.warnings if launcher.kubelet_config else ())  # those are shown already

    def note(*messages: str) -> None:
        warnings.extend(messages)
        warn(*messages)

    note(*scenario.warnings)
    puller = _puller(options, launcher, inputs, note) if launcher.kubelet_config or options.provider_config else None
    log_as_warnings()
    settings = Options(
        timeout=drivers.timeout,
        budget=options.budget or DEFAULT_BUDGET,
        kubelet_gates=launcher.kubelet_config.gates if launcher.kubelet_config else {},
    )
    results, queue, statuses = launcher.run(
        lambda: run_pods(scenario, runners, drivers.api, settings, note), drivers.timeout
    )
    launcher.close()
    # A pod that a rollout has deleted is reported only if that has failed.
    stuck = [
        each for each in queue.rollouts.deleted if each.key in results and results[each.key][0].verdict is Verdict.ERROR
    ]
    remaining = list({pod.key: pod for pod in (*stuck, *queue.remaining_pods())}.values())
    if not runners and any(_lacks_class(pod, scenario) for pod in remaining if not results[pod.key][0].node):
        note("a device class is missing and no driver runs: each --driver, such as `--driver fake`, brings its own")
    turns = {pod.key: pod for pod in scenario.turns()} | queue.rollouts.created
    started = [(pod, results[key][0].node or "") for key, pod in turns.items() if key in results and results[key][1]]
    pulls = run_until_interrupted(puller.decide(started)) if puller else {}
    outcomes = {key: _after_pulling(outcome, pulls.get(key, {})) for key, (outcome, _) in results.items()}
    pods = tuple(_pod_plan(pod, outcomes[pod.key]) for pod in remaining)
    victims = {each.key for outcome in outcomes.values() for each in outcome.victims}
    failed = {key for key, outcome in outcomes.items() if outcome.verdict is Verdict.ERROR and results[key][0].node}
    workloads = WorkloadVerdicts(inputs, queue, pods, explain=False)
    others = workloads.not_asked_about(victims) - failed  # a driver's failure always counts
    preemptors = {victim: f"{each.namespace}/{each.name}" for each in pods for victim in each.preempts}
    pods = tuple(structs.replace(x, preempted_by=preemptors.get(f"{x.namespace}/{x.name}", "")) for x in pods)
    plan = Plan(pods, None, tuple(warnings), tuple(workloads.plans.values()), others, ReleaseUsed.of(configuration))
    return report_run(
        plan, options.output, {key: containers for key, (_, containers) in results.items()}, pulls, statuses
    )


def _pod_plan(pod: Pod, outcome: Outcome) -> PodPlan:
    """Unlike `plan`, it shows the node and devices with which an undecided pod was started."""
    return structs.replace(PodPlan.of(pod.key, outcome), node=outcome.node, allocations=outcome.allocations)


def _lacks_class(pod: Pod, scenario: Scenario) -> bool:
    """Whether a claim that the pod needs allocated names a device class that the input does not have."""
    specs = [each.spec for key in pod.claim_keys() if (each := scenario.claims.get(key)) and not each.status.allocation]
    templates = ((pod.namespace, each.resource_claim_template_name or "") for each in pod.spec.resource_claims)
    specs += [scenario.templates[key].spec.spec for key in templates if key in scenario.templates]
    requests = (request for spec in specs for request in spec.devices.requests)
    wanted = {each.device_class_name for request in requests for _, each in request.alternatives()}
    return bool(wanted - {each.name for each in scenario.classes})


def _puller(options: RunOptions, launcher: Launcher, inputs: Inputs, note: Callable[[str], None]) -> "Puller | None":
    """None unless the user has said something about pulling."""
    from kubedevice.cluster.image_pulls import Puller
    from kubedevice.cluster.kubelet_config import KubeletConfig

    config = launcher.kubelet_config or KubeletConfig(
        parse_release(options.release) if options.release else DEFAULT_RELEASE
    )
    providers = (
        (options.provider_config, options.provider_dir) if options.provider_config and options.provider_dir else None
    )
    if not providers and not config.is_on(VERIFICATION):
        return None
    return Puller(config, providers, inputs.manifests, inputs.namespace, note)


def _after_pulling(outcome: Outcome, decisions: "dict[str, Decision]") -> Outcome:

    errors = [f"the container {name} has no image: {each.error}" for name, each in decisions.items() if each.error]
    message = "\n".join(filter(None, (outcome.message, *errors)))
    return replace(outcome, verdict=Verdict.ERROR, message=message) if errors else outcome
