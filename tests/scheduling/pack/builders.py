"""Nodes with whole, shared and partitioned devices, and pods that want them."""

from tests.support.manifests import A, device, manifest, node, resource_slice, wish

PLUGIN = "example.com/gpu"
# By profile, the slices of a card that it spans, and where it may start.
PROFILES = {"1g": (1, range(4)), "2g": (2, (0, 2)), "4g": (4, (0,))}


def whole(name, count, cpu=64, labels=None, **attributes):
    """Four devices share a NUMA node."""
    devices = [device(f"gpu-{i}", {"numa": i // 4} | attributes) for i in range(count)]
    return [node(name, labels, {"cpu": str(cpu)}), resource_slice(devices, on=name)]


def plugin(name, count, cpu=64, labels=None):
    return [node(name, labels, {"cpu": str(cpu), PLUGIN: str(count)})]


def shared(name, count, cpu=64):
    devices = [device(f"gpu-{i}", {"numa": i % 2}, {"units": 10}, allowMultipleAllocations=True) for i in range(count)]
    return [node(name, room={"cpu": str(cpu)}), resource_slice(devices, on=name)]


def partitioned(name, cards, cpu=64):
    devices = [
        device(
            f"c{card}-{profile}-{start}",
            {"profile": profile, "numa": card},
            uses={f"card-{card}": {f"slice-{each}": 1 for each in range(start, start + span)}},
        )
        for card in range(cards)
        for profile, (span, starts) in PROFILES.items()
        for start in starts
    ]
    counters = {f"card-{card}": {f"slice-{each}": 1 for each in range(4)} for card in range(cards)}
    return [node(name, room={"cpu": str(cpu)}), resource_slice(devices, on=name, counters=counters)]


def units(amount, count=1):
    return wish(count, capacity={"units": str(amount)})


def profile(name, count=1):
    return wish(count, f'has({A}.profile) && {A}.profile == "{name}"')


def asking(name, template=None, cpu=1, of_plugin=0, meta=None, **spec):
    limits = {PLUGIN: str(of_plugin)} if of_plugin else {}
    claims = [{"name": "c", "resourceClaimTemplateName": template}] if template else []
    resources = {"requests": {"cpu": str(cpu)}, "limits": limits, "claims": [{"name": "c"} for _ in claims]}
    containers = [{"name": "main", "image": "app", "resources": resources}]
    return manifest("Pod", name, meta, spec={"containers": containers, "resourceClaims": claims, **spec})
