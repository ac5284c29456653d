"""`faults show`: the faults in some reports, with their taints and the pods that they affect."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from kubedevice.faults.cache import unknown_cards
from kubedevice.faults.cards import CardHolder, affected, holders_among
from kubedevice.faults.fleet import Fleet, TaintDecision, published_by_node
from kubedevice.faults.rules import Policy, describe
from kubedevice.faults.sources import source_of, watched
from kubedevice.kube import ApiError, connect
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import ConfigMap, Pod
from kubedevice.model.meta import Object
from kubedevice.model.phrases import counted, some
from kubedevice.model.problems import InputError
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from kubedevice.remedy.informers import rules_release

NO_RULES = (
    "the cluster serves no DeviceTaintRules (it needs the gate DRADeviceTaints, from 1.35 also DRADeviceTaintRules, "
    "and before 1.37 their API version turned on)"
)


class Row(NamedTuple):
    """One line of `faults show`: a fault, what is done about it, and the pods that it affects."""

    decision: TaintDecision
    pods: list[CardHolder]
    other_effect: str | None
    """That of a rule which exists for this fault, if it is not the decision's."""


class LiveReports(NamedTuple):
    """The reports in a live cluster."""

    config_maps: list[ConfigMap]
    release: Release | None
    """As far as rules go. None if the cluster serves none."""


def rule_version(release: Release) -> str:
    """The best version of DeviceTaintRule in a release, or its first version where the release has none."""
    return next(iter(release.versions_of("devicetaintrules")), "v1alpha3")


def read_live_reports(kubeconfig: Path | None, context: str | None, clusterd: bool) -> LiveReports:
    """Lists a cluster's reports. Raises InputError."""

    async def read() -> LiveReports:
        async with connect(kubeconfig, context) as client:
            namespace, label = watched(clusterd)
            found = await client.list(ConfigMap, namespace, label_selector=label)
            return LiveReports([each for each in found if source_of(each)], await rules_release(client))

    try:
        return asyncio.run(read())
    except ApiError as error:
        raise InputError(f"cannot read the cluster's reports: {error}") from None


def rows_of(fleet: Fleet, objects: Sequence[Object], policy: Policy, release: Release) -> list[Row]:
    """A row for each of the fleet's faults, given the cluster's other objects."""
    slices = [each for each in objects if isinstance(each, ResourceSlice)]
    claims = {each.key: each for each in objects if isinstance(each, ResourceClaim)}
    effects = {each.name: each.spec.taint.effect for each in objects if isinstance(each, DeviceTaintRule)}
    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in (each for each in objects if isinstance(each, Pod)):
        pods[pod.spec.node_name].append(pod)
    published, rows = published_by_node(slices, policy.driver), []
    for decision in fleet.decisions(slices, release):
        info = fleet.cache.of(decision.node).device
        holders = holders_among(
            pods[decision.node], claims, policy.driver, published.get(decision.node, ()), info.resources if info else ()
        )
        existing = (effects[rule.name] for rule in decision.rules if rule.name in effects)
        other_effect = next((each for each in existing if each != decision.effect), None)
        rows.append(Row(decision, affected(decision.fault, holders), other_effect))
    return rows


def unknown_names(fleet: Fleet, objects: Sequence[Object], rows: Sequence[Row], policy: Policy) -> list[str]:
    """Warnings about names that tell of no card: in reports, and of devices that could be a faulty card."""
    published = published_by_node((each for each in objects if isinstance(each, ResourceSlice)), policy.driver)
    nodes = {each.node for each, _, _ in rows if each.effect and not each.is_published}
    devices = {node: [each.device for each in published.get(node, ()) if each.card is None] for node in sorted(nodes)}
    return [text for _, text in fleet.remarks] + [
        f"devices without the attribute physicId: {unknown_cards(node, names)}"
        for node, names in devices.items()
        if names
    ]


def remarks(rows: Sequence[Row], policy: Policy) -> Iterable[str]:
    """Warnings about faults that are capped, match no device, or already have another effect."""
    decisions = [row.decision for row in rows]
    if capped := [describe(each.node, each.fault) for each in decisions if each.is_capped]:
        cap = counted(policy.most_evictions, "device")
        yield f"beyond the cap of {cap}, so only closed to new pods: {some(capped)}"
    if idle := [describe(each.node, each.fault) for each in decisions if each.rules and not each.is_published]:
        yield unmatched(idle, policy.driver)
    if others := [f"{other} for {describe(each.node, each.fault)}" for each, _, other in rows if other]:
        yield f"the existing rules have other effects than these: {some(others)}; pass the flags of `faults watch`"


def unmatched(faults: Sequence[str], driver: str) -> str:
    """The warning for faults whose rules match no device."""
    consequence = "under the device plugin, rules do nothing"
    return f"no published device of {driver} matches the rule for {some(faults)}; {consequence}"


def age(since: float, now: float | None) -> str:
    """How long ago, in one unit, as in `5m`."""
    seconds = max(0, int((time.time() if now is None else now) - since))
    units = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "m"), (0, 1, "s"))
    return next(f"{seconds // size}{unit}" for least, size, unit in units if seconds >= least) if since else "-"
