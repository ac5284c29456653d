"""Dumps as `kubedevice dump` would print them for an account, without a server."""

from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.listing import LISTED_KINDS, Listing
from kubedevice.model.codec import decode
from kubedevice.model.kinds import find_custom_kind, find_kind, kind_of
from tests.support.manifests import manifest

_KINDS = {kind.__name__: kind_of(kind) for kind in LISTED_KINDS}


def of_kind(kind, name, meta=None, **fields):
    return manifest(kind, name, meta, **fields) | {"apiVersion": _KINDS[kind].api_version()}


def dump(*objects, hidden=(), own=(), **header):
    """The kinds that are `hidden` may be listed nowhere, and the `own` ones only in the namespace `default`."""

    def scopes(names, **where):
        return [{"resource": _KINDS[name].resource, **where} for name in names]

    def is_seen(each):
        is_elsewhere = each["metadata"].get("namespace", "default") != "default"
        return each["kind"] not in hidden and not (each["kind"] in own and is_elsewhere)

    namespaced = [name for name in hidden if _KINDS[name].namespaced]
    first = {
        "apiVersion": "kubedevice.io/v1",
        "kind": "ClusterDump",
        "namespace": "default",
        "listed": scopes(_KINDS.keys() - {*hidden, *own}) + scopes(own, namespace="default"),
        "forbidden": scopes([*hidden, *own]) + scopes(namespaced, namespace="default"),
    }
    if not any((each["kind"], each["metadata"]["name"]) == ("Namespace", "default") for each in objects):
        objects += (manifest("Namespace", "default"),)  # every cluster has it
    stored = (each | {"metadata": {"resourceVersion": "1"} | each["metadata"]} for each in filter(is_seen, objects))
    return {"apiVersion": "v1", "kind": "List", "items": [first | header, *stored]}


def redumped(*objects, **header):
    """The dump with its objects as `kubedevice dump` leaves them, without what is private."""
    first, *items = dump(*objects, **header)["items"]
    types = [find_kind(*key) or find_custom_kind(*key) for key in ((x["apiVersion"], x["kind"]) for x in items)]
    typed = [
        decode(kind.type, each | {"metadata": {"namespace": "default" * kind.namespaced} | each["metadata"]})
        for kind, each in zip(types, items, strict=True)
    ]
    _, *kept = dump_items(Listing("default", objects=typed), "salt")
    return {"apiVersion": "v1", "kind": "List", "items": [first, *kept]}
