"""The fault controller's writes."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from kubedevice.faults.cards import CardHolder, PublishedDevice, holders_among
from kubedevice.faults.rules import NODE_TAINT_KEYS, fault_in
from kubedevice.kube import Client, Conflict, NotFound, record_event
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.core import Node, Pod, Taint
from kubedevice.model.meta import Object
from kubedevice.model.slices import DeviceTaintRule
from kubedevice.system.clock import timestamp

log = logging.getLogger(__name__)

_COMPONENT = "kubedevice-faults"


def _without_time(taint: Taint) -> Taint:
    return replace(taint, time_added="")


def _is_up_to_date(stored: DeviceTaintRule, wanted: DeviceTaintRule) -> bool:
    same_spec = replace(stored.spec, taint=_without_time(stored.spec.taint)) == wanted.spec
    return same_spec and wanted.metadata.annotations.items() <= stored.metadata.annotations.items()


class Writer:
    """Writes rules, node taints and events. In a dry run it logs them instead."""

    def __init__(self, client: Client, dry_run: bool) -> None:
        self._client, self._dry_run = client, dry_run
        self.writes = Counter[str]()
        self._logged: dict[str, set[str]] = {}
        self._deleted: dict[str, set[str]] = {}
        """By node, the uids of rules that we have deleted and may yet see."""

    def not_deleted(self, node: str, seen: Mapping[str, DeviceTaintRule]) -> list[DeviceTaintRule]:
        """The rules among those `seen` that we have not deleted since."""
        deleted = self._deleted.pop(node, set()) & {each.metadata.uid for each in seen.values()}
        self._deleted.update({node: deleted} if deleted else {})
        return [each for each in seen.values() if each.metadata.uid not in deleted]

    async def set_rules(
        self, node: str, wanted: Sequence[DeviceTaintRule], seen: Mapping[str, DeviceTaintRule]
    ) -> None:
        """Makes the node's rules the `wanted` ones. New ones go first, so that a faulty device is never without one.

        `seen` may lag behind our own writes. The server then refuses the repeat, and the watch brings another look.
        """
        stored = dict(seen)
        outdated = [each for each in wanted if each.name not in stored or not _is_up_to_date(stored[each.name], each)]
        obsolete = [stored[name] for name in sorted(stored.keys() - {each.name for each in wanted})]
        steps = [f"write the rule {each.name}: {each.spec.taint.effect}" for each in outdated]
        if self._log_steps(f"{node} rules", steps + [f"delete the rule {each.name}" for each in obsolete]):
            self._deleted.setdefault(node, set()).update(each.metadata.uid for each in obsolete)
            return
        for rule in outdated:
            await self._write_rule(rule, stored.get(rule.name))
        for rule in obsolete:
            with suppress(NotFound):
                await self._client.delete(DeviceTaintRule, rule.name, uid=rule.metadata.uid)
                self.writes["delete"] += 1
            self._deleted.setdefault(node, set()).add(rule.metadata.uid)

    async def _write_rule(self, rule: DeviceTaintRule, stored: DeviceTaintRule | None) -> None:
        if stored is None:
            with suppress(Conflict):
                await self._client.create(rule)
                self.writes["create"] += 1
                return
            stored = await self._client.get(DeviceTaintRule, rule.name)
            if not fault_in(stored):
                log.warning("the rule %s is somebody else's, and is left as it is", rule.name)
                return
            if _is_up_to_date(stored, rule):
                return
        # A toleration's seconds count from this time, which must be when the effect began.
        began = stored.spec.taint.time_added if stored.spec.taint.effect == rule.spec.taint.effect else timestamp()
        metadata = replace(stored.metadata, annotations=stored.metadata.annotations | rule.metadata.annotations)
        spec = replace(rule.spec, taint=replace(rule.spec.taint, time_added=began))
        await self._client.update(replace(stored, metadata=metadata, spec=spec))
        self.writes["update"] += 1

    async def set_node_taints(self, seen: Node, wanted: Sequence[Taint]) -> None:
        def ours(node: Node) -> dict[Taint, Taint]:
            return {_without_time(each): each for each in node.spec.taints if each.key in NODE_TAINT_KEYS}

        if ours(seen).keys() == set(wanted):
            return
        listed = ", ".join(f"{each.key}:{each.effect}" for each in wanted) or "none"
        if self._log_steps(f"{seen.name} taints", [f"set our taints on the node {seen.name} to {listed}"]):
            return
        node = await self._client.get(Node, seen.name)
        if (present := ours(node)).keys() != set(wanted):
            taints = [each for each in node.spec.taints if each.key not in NODE_TAINT_KEYS]
            taints += (present.get(each) or replace(each, time_added=timestamp()) for each in wanted)
            precondition = {"resourceVersion": node.metadata.resource_version}
            await self._client.patch(Node, node.name, {"metadata": precondition, "spec": {"taints": to_json(taints)}})
            self.writes["node"] += 1

    async def holders_on(
        self, node: str, driver: str, published: Sequence[PublishedDevice], resources: Sequence[str]
    ) -> list[CardHolder]:
        """Reads which pods on the node have cards. Watching every pod of a large cluster would cost far more."""
        pods, claims = await self._client.list(Pod, field_selector=f"spec.nodeName={node}"), {}
        for key in {key for pod in pods if not pod.finished for key in pod.claim_keys()}:
            with suppress(NotFound):
                claims[key] = await self._client.get(ResourceClaim, key[1], key[0])
        return holders_among(pods, claims, driver, published, resources)

    async def record_event(self, obj: Object, type: str, reason: str, message: str) -> None:
        if not self._dry_run:
            await record_event(self._client, obj, type, reason, message, _COMPONENT)
            self.writes["event"] += 1

    def _log_steps(self, topic: str, steps: Sequence[str]) -> bool:
        """Logs the steps, and returns whether this is a dry run, in which that is all."""
        for step in steps:
            if step not in self._logged.get(topic, ()):
                log.info("%s %s", "would" if self._dry_run else "going to", step)
        self._logged.pop(topic, None)
        self._logged.update({topic: set(steps)} if self._dry_run and steps else {})
        return self._dry_run
