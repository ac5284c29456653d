"""Dumps as `kubedevice dump` would print them for an account, without a server."""

from kubedevice.analysis.listing import LISTED_KINDS
from kubedevice.model.kinds import kind_of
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
