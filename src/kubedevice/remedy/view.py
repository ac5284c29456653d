"""What the fault controller watches, cut down so that 5,000 nodes fit in memory."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from msgspec.structs import replace

from kubedevice.faults.cards import Published, published_in
from kubedevice.faults.rules import OWNER, TAINT_PREFIX, Policy, fault_in
from kubedevice.kube import ApiError, Client, Informer
from kubedevice.model.core import Node, NodeSpec
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice, SliceDevice
from kubedevice.remedy.feed import ReportFeed
from kubedevice.remedy.show import rules_release
from kubedevice.system.tasks import Background

DISCOVERY_SECONDS = 60.0


def _identity_of(obj: Object) -> ObjectMeta:
    meta = obj.metadata
    return ObjectMeta(meta.name, namespace=meta.namespace, uid=meta.uid, resource_version=meta.resource_version)


def _bare_node(node: Node) -> Node:
    return Node(
        _identity_of(node),
        NodeSpec(taints=tuple(each for each in node.spec.taints if each.key.startswith(TAINT_PREFIX))),
    )


def _bare_slice(source: ResourceSlice) -> ResourceSlice:
    devices = (
        SliceDevice(d.name, {k: v for k, v in d.attributes.items() if k.endswith("physicId")})
        for d in source.spec.devices
    )
    return ResourceSlice(_identity_of(source), replace(source.spec, devices=tuple(devices), shared_counters=()))


class View:
    """`on_news` is told each node of which something has changed."""

    def __init__(
        self,
        client: Client,
        policy: Policy,
        clusterd: bool,
        on_news: Callable[[str], None],
        clock: Callable[[], float],
    ) -> None:
        self._client, self._on_news = client, on_news
        self.reports = ReportFeed(client, clusterd=clusterd, verify=policy.verify, on_news=on_news, clock=clock)
        self.cache = self.reports.cache
        self.release: Release | None = None
        """As far as rules go. None if the cluster serves none."""
        self.rules: dict[str, dict[str, DeviceTaintRule]] = defaultdict(dict)
        """Our own, by node and name."""
        self._slices: dict[str, dict[str, ResourceSlice]] = defaultdict(dict)
        self._nodes = Informer(client, Node, on_change=self._node_changed, keep=_bare_node)
        self._published = Informer(
            client,
            ResourceSlice,
            "",
            f"spec.driver={policy.driver}",
            self._slice_changed,
            keep=_bare_slice,
            optional=True,
        )
        self._own_rules = Informer(
            client, DeviceTaintRule, on_change=self._rule_changed, label_selector="=".join(OWNER), optional=True
        )

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Entering has listed everything."""
        self.release = await rules_release(self._client)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._published)
            await stack.enter_async_context(self._own_rules)
            await stack.enter_async_context(self._nodes)
            await stack.enter_async_context(self.reports)
            (await stack.enter_async_context(Background())).start(self._follow_release())
            yield

    async def _follow_release(self) -> None:
        """An upgrade may turn rules on, or allow another effect."""
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS)
            with suppress(ApiError):
                if (release := await rules_release(self._client)) and release != self.release:
                    self.release = release
                    for node in self.cache.nodes | self.rules.keys():
                        self._on_news(node)

    def node(self, name: str) -> Node | None:
        """With our taints only."""
        return self._nodes.objects.get(("", name))

    def node_names(self) -> set[str]:
        return {name for _, name in self._nodes.objects}

    def published(self, node: str) -> list[Published]:
        return [each for source in self._slices.get(node, {}).values() for each in published_in(source)]

    def whole_pools(self, node: str) -> set[str]:
        """Those that have all of their slices. A kubelet that starts deletes them, and they return one by one."""
        counts = Counter(each.spec.pool for each in self._slices.get(node, {}).values())
        lacking = {pool.name for pool, count in counts.items() if count < pool.resource_slice_count}
        return {pool.name for pool in counts} - lacking

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and (not old or not new or old.spec != new.spec):
            self._on_news(node.name)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if source := new or old:
            node = source.spec.node_name or source.spec.pool.name
            self._slices[node].pop(source.name, None)
            self._slices[node].update({source.name: new} if new else {})
            self._on_news(node)

    def _rule_changed(self, old: DeviceTaintRule | None, new: DeviceTaintRule | None) -> None:
        if old and (found := fault_in(old)):
            self.rules[found[0]].pop(old.name, None)
            self._on_news(found[0])
        if new and (found := fault_in(new)):
            self.rules[found[0]][new.name] = new
            self._on_news(found[0])
