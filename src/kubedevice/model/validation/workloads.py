"""Validation of workloads: their names, counts, selectors and strategies, and what they allow in a pod template."""

from kubedevice.model import names
from kubedevice.model.labels import LabelSelector
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import FieldPath, MapKey, forbidden, invalid, required, unsupported
from kubedevice.model.validation import pods, rules, storage
from kubedevice.model.validation.rules import Problems
from kubedevice.model.workloads import (
    CronJob,
    DaemonSet,
    Deployment,
    Job,
    RollingUpdate,
    StatefulSet,
    Strategy,
    Workload,
    WorkloadSpec,
)

_LONGEST_CRON_JOB_NAME = 52
_MOST_INDEXED_PODS = 100_000
_JOB_RESTART_POLICIES = ("Never", "OnFailure")
_LABELS = ("spec", "template", "metadata", "labels")


def workload(obj: Workload) -> Problems:
    path, spec = obj.pod_source
    counts = {"replicas": spec.replicas, "parallelism": spec.parallelism, "completions": spec.completions or 0}
    for field, count in counts.items():
        yield from rules.at_least((*path, field), count, 0)
    yield from rules.label_selector((*path, "selector"), spec.selector)
    yield from pods.template((*path, "template"), spec.template)
    yield from rules.at_least((*path, "ordinals", "start"), spec.ordinals.start, 0)
    for index, template in enumerate(spec.volume_claim_templates):
        yield from storage.claim_spec((*path, "volumeClaimTemplates", index, "spec"), template.spec)


def new_workload(obj: Workload) -> Problems:
    path, spec = obj.pod_source
    yield from pods.new_template((*path, "template"), spec.template)
    if isinstance(obj, Job | CronJob):
        yield from _job(path, spec)
    else:
        yield from _selection(spec.selector, spec.template)
        yield from long_running(spec.template)
    match obj:
        case Deployment():
            yield from _deployment_strategy(("spec", "strategy"), spec.strategy)
        case DaemonSet():
            yield from _daemon_set_strategy(("spec", "updateStrategy"), spec.update_strategy)
        case StatefulSet():
            yield from _stateful_set(spec)
        case Job() if spec.manual_selector and spec.selector != LabelSelector():
            yield from _selection(spec.selector, spec.template)
        case CronJob():
            if spec.selector is not None:
                yield forbidden((*path, "selector"), "each Job gets a selector of its own")
            if spec.manual_selector:
                yield forbidden((*path, "manualSelector"), "each Job gets a selector of its own")


def _selection(selector: LabelSelector | None, template: PodTemplate) -> Problems:
    """A workload must select its own pods, and not all pods."""
    if selector is None:
        yield required(("spec", "selector"))
    elif not selector.terms():
        yield invalid(("spec", "selector"), {}, "must not be empty, which would select every pod")
    elif any(rules.label_selector((), selector)):
        return
    yield from selects_template(selector, template)


def selects_template(selector: LabelSelector | None, template: PodTemplate) -> Problems:
    if selector is None or not selector.matches(template.metadata.labels):
        yield invalid(_LABELS, template.metadata.labels, "`selector` does not match template `labels`")


def long_running(template: PodTemplate) -> Problems:
    """The pods of any workload but a job run until they are deleted."""
    path = ("spec", "template", "spec")
    if template.spec.restart_policy in _JOB_RESTART_POLICIES:
        yield unsupported((*path, "restartPolicy"), template.spec.restart_policy, ["Always"])
    if template.spec.active_deadline_seconds is not None:
        yield forbidden((*path, "activeDeadlineSeconds"), "only bare pods and those of a Job can have a deadline")


def _job(path: FieldPath, spec: WorkloadSpec) -> Problems:
    if spec.template.spec.restart_policy in ("", "Always"):
        yield required((*path, "template", "spec", "restartPolicy"), 'must be "Never" or "OnFailure"')
    yield from rules.optional_choice((*path, "completionMode"), spec.completion_mode, ("Indexed", "NonIndexed"))
    if spec.scheduling:
        yield from spec.scheduling.problems((*path, "scheduling"), parallelism=spec.parallelism)
    if spec.completion_mode == "Indexed":
        # A Job that states neither count gets one completion.
        if spec.completions is None and (spec.parallelism != 1 or path != ("spec",)):
            yield required((*path, "completions"), "an Indexed job needs it")
        if spec.parallelism > _MOST_INDEXED_PODS:
            detail = f"must be at most {_MOST_INDEXED_PODS} in an Indexed job"
            yield invalid((*path, "parallelism"), spec.parallelism, detail)


def _is_zero(amount: int | str | None) -> bool:
    return amount == 0 or (isinstance(amount, str) and amount.lstrip("0") == "%" and amount != "%")


def _deployment_strategy(path: FieldPath, strategy: Strategy) -> Problems:
    yield from rules.optional_choice((*path, "type"), strategy.type, ("Recreate", "RollingUpdate"))
    path, rolling = (*path, "rollingUpdate"), strategy.rolling_update
    if rolling and strategy.type == "Recreate":
        yield forbidden(path, "must be left out when the type is Recreate")
    elif rolling and strategy.type in ("", "RollingUpdate"):
        yield from rules.count_or_percentage((*path, "maxSurge"), rolling.max_surge, may_exceed_all=True)
        yield from rules.count_or_percentage((*path, "maxUnavailable"), rolling.max_unavailable)
        if _is_zero(rolling.max_surge) and _is_zero(rolling.max_unavailable):
            yield invalid((*path, "maxUnavailable"), rolling.max_unavailable, "must not be 0 when `maxSurge` is 0")


def _daemon_set_strategy(path: FieldPath, strategy: Strategy) -> Problems:
    yield from rules.optional_choice((*path, "type"), strategy.type, ("OnDelete", "RollingUpdate"))
    if strategy.type not in ("", "RollingUpdate"):
        return
    path, rolling = (*path, "rollingUpdate"), strategy.rolling_update or RollingUpdate()
    yield from rules.count_or_percentage((*path, "maxSurge"), rolling.max_surge)
    yield from rules.count_or_percentage((*path, "maxUnavailable"), rolling.max_unavailable)
    surges = rolling.max_surge is not None and not _is_zero(rolling.max_surge)
    if surges and not _is_zero(rolling.max_unavailable):
        yield invalid((*path, "maxSurge"), rolling.max_surge, "needs `maxUnavailable: 0`")
    elif not surges and _is_zero(rolling.max_unavailable):
        yield required((*path, "maxUnavailable"), "must not be 0 when `maxSurge` is 0")


def _stateful_set(spec: WorkloadSpec) -> Problems:
    yield from rules.optional_choice(
        ("spec", "podManagementPolicy"), spec.pod_management_policy, ("OrderedReady", "Parallel")
    )
    yield from rules.optional_name(("spec", "serviceName"), spec.service_name, names.dns_label)
    for index, template in enumerate(spec.volume_claim_templates):
        here = ("spec", "volumeClaimTemplates", index)
        yield from rules.name((*here, "metadata", "name"), template.metadata.name, names.dns_label)
        yield from storage.new_claim_spec((*here, "spec"), template.spec)
    path, strategy = ("spec", "updateStrategy"), spec.update_strategy
    yield from rules.optional_choice((*path, "type"), strategy.type, ("OnDelete", "RollingUpdate"))
    if strategy.rolling_update and strategy.type == "OnDelete":
        yield forbidden((*path, "rollingUpdate"), "must be left out when the type is OnDelete")
    elif strategy.rolling_update and strategy.type in ("", "RollingUpdate"):
        # `maxUnavailable` is dropped unseen while its gate is off.
        yield from rules.at_least((*path, "rollingUpdate", "partition"), strategy.rolling_update.partition, 0)


def new_name(obj: Workload) -> Problems:
    """A workload's name goes into the names and labels of its pods, which have less room."""
    path = ("metadata", "name")
    if isinstance(obj, StatefulSet) and not names.dns_subdomain(obj.name):
        yield from rules.optional_name(path, obj.name, names.dns_label)
    elif isinstance(obj, CronJob) and len(obj.name) > _LONGEST_CRON_JOB_NAME:
        yield invalid(path, obj.name, f"must be no more than {_LONGEST_CRON_JOB_NAME} characters")
    elif isinstance(obj, Job) and not names.dns_subdomain(obj.name):
        hostname = f"{obj.name}-{(obj.spec.completions or 1) - 1}"
        if (
            obj.spec.completion_mode == "Indexed"
            and obj.spec.completions != 0
            and (problem := names.dns_label(hostname))
        ):
            yield invalid(path, obj.name, f"the hostname {hostname} of a pod {problem}")
        if not obj.spec.manual_selector:
            yield from _generated_labels(obj)


def _generated_labels(job: Job) -> Problems:
    """The API server labels a Job's pods with its name and uid, and selects them by those."""
    if not job.metadata.generate_name and (problem := names.label_value(job.name)):
        yield invalid(("metadata", "name"), job.name, f"it becomes a label of the pods, which {problem}")
    own = {"job-name": job.name, "controller-uid": job.metadata.uid}
    generated = own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
    for key, value in generated.items():
        if (written := job.spec.template.metadata.labels.get(key, value)) != value:
            yield invalid((*_LABELS, MapKey(key)), written, "the API server sets this label; leave it out")
    selector = job.spec.selector
    if selector and not any(rules.label_selector((), selector)) and not selector.matches(generated):
        yield invalid(("spec", "selector"), str(selector), "a Job's own selector needs `manualSelector: true`")
