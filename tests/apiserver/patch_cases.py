"""Patches and what they lead to. tests/real/test_patching.py holds the same cases against the real server."""

import json

from kubedevice.apiserver import patching

JSON, MERGE, STRATEGIC = "json-patch+json", "merge-patch+json", "strategic-merge-patch+json"
POD = "/spec/jobTemplate/spec/template/spec"


def in_pod(**spec):
    return {"spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}}


def pod_of(obj):
    return obj["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def cron_job(*containers, metadata=None, **spec):
    """It holds a whole pod spec, may be changed freely, and no controller writes to it while it is suspended."""
    body = in_pod(containers=list(containers), restartPolicy="Never", **spec)["spec"]
    body |= {"schedule": "0 0 1 1 *", "suspend": True}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "it", **(metadata or {})}, "spec": body}


def box(name, image="one", **more):
    return {"name": name, "image": image, **more}


def named(*names):
    return [{"name": name} for name in names]


def op(name, path, *value, **more):
    return {"op": name, "path": path, **({"value": value[0]} if value else {}), **more}


def boxes(obj):
    return " ".join(f"{each['name']}:{each['image']}" for each in pod_of(obj)["containers"])


def labels(obj):
    return obj["metadata"].get("labels")


def finalizers(obj):
    return obj["metadata"].get("finalizers")


def args(obj):
    return pod_of(obj)["containers"][0]["args"]


def volumes(obj):
    return pod_of(obj)["volumes"]


def ports(obj):
    return [(each["containerPort"], each.get("name")) for each in pod_of(obj)["containers"][0]["ports"]]


BASE = cron_job(
    box("a", args=["1", "2"], ports=[{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}]),
    box("b"),
    box("c"),
    metadata={"labels": {"x": "1", "a.b/c": "2"}, "finalizers": ["a.b/one", "a.b/two"]},
    volumes=[{"name": "v", "emptyDir": {}}],
)
ARGS, LABELS, ORDER = f"{POD}/containers/0/args", "/metadata/labels", "$setElementOrder/containers"
REFUSED = None, None

# name: (type, patch, what to look at, what it must be)
PATCHES = {
    "add at the end": (JSON, [op("add", f"{ARGS}/-", "3")], args, ["1", "2", "3"]),
    "add in the middle": (JSON, [op("add", f"{ARGS}/1", "3")], args, ["1", "3", "2"]),
    "add from the end": (JSON, [op("add", f"{ARGS}/-1", "3")], args, ["1", "2", "3"]),
    "add past the end": (JSON, [op("add", f"{ARGS}/3", "3")], *REFUSED),
    "add without a parent": (JSON, [op("add", "/metadata/annotations/x", "1")], *REFUSED),
    "add into a string": (JSON, [op("add", "/kind/0", "1")], *REFUSED),
    "remove from the end": (JSON, [op("remove", f"{ARGS}/-1")], args, ["1"]),
    "remove an escaped key": (JSON, [op("remove", f"{LABELS}/a.b~1c")], labels, {"x": "1"}),
    "remove what is absent": (JSON, [op("remove", f"{LABELS}/y")], *REFUSED),
    "replace what is absent": (JSON, [op("replace", f"{LABELS}/y", "3")], labels, {"x": "1", "a.b/c": "2", "y": "3"}),
    "move": (JSON, [op("move", f"{ARGS}/1", **{"from": f"{ARGS}/0"})], args, ["2", "1"]),
    "copy": (JSON, [op("copy", f"{ARGS}/0", **{"from": f"{ARGS}/1"})], args, ["2", "1", "2"]),
    "test": (JSON, [op("test", f"{ARGS}/0", "1"), op("test", f"{LABELS}/y", None)], args, ["1", "2"]),
    "true is not 1": (JSON, [op("test", "/spec/suspend", 1)], *REFUSED),
    "unknown operation": (JSON, [op("swap", "/spec")], *REFUSED),
    "not a list": (JSON, {"op": "add"}, *REFUSED),
    "null removes": (MERGE, {"metadata": {"labels": {"x": None, "y": None}}}, labels, {"a.b/c": "2"}),
    "lists are replaced": (MERGE, in_pod(containers=[box("z")]), boxes, "z:one"),
    "nulls in a new mapping": (
        MERGE,
        in_pod(nodeSelector={"a": None, "b": "1"}),
        lambda x: len(pod_of(x)["nodeSelector"]),
        1,
    ),
    "not a mapping": (MERGE, [1], *REFUSED),
    "by key": (STRATEGIC, in_pod(containers=[box("b", "two")]), boxes, "a:one b:two c:one"),
    "a new item goes first": (STRATEGIC, in_pod(containers=[box("z")]), boxes, "z:one a:one b:one c:one"),
    "the patch's order": (STRATEGIC, in_pod(containers=named("c", "a")), boxes, "b:one c:one a:one"),
    "delete an item": (STRATEGIC, in_pod(containers=[{"name": "b", "$patch": "delete"}]), boxes, "a:one c:one"),
    "replace a list": (STRATEGIC, in_pod(containers=[box("z"), {"$patch": "replace"}]), boxes, "z:one"),
    "order alone": (STRATEGIC, in_pod(**{ORDER: named("c", "b", "a")}), boxes, "c:one b:one a:one"),
    "order with a new item": (
        STRATEGIC,
        in_pod(containers=[box("z")], **{ORDER: named("a", "z", "c")}),
        boxes,
        "a:one z:one b:one c:one",
    ),
    "order at odds": (STRATEGIC, in_pod(containers=named("a", "b"), **{ORDER: named("b", "a")}), *REFUSED),
    "no merge key": (STRATEGIC, in_pod(containers=[{"image": "two"}]), *REFUSED),
    "a plain list": (STRATEGIC, in_pod(containers=[{"name": "a", "args": ["3"]}]), args, ["3"]),
    "items that share a key": (
        STRATEGIC,
        in_pod(containers=[{"name": "a", "ports": [{"containerPort": 53, "name": "dns"}]}]),
        ports,
        [(53, "dns"), (53, None)],
    ),
    "a set": (STRATEGIC, {"metadata": {"finalizers": ["a.b/new"]}}, finalizers, ["a.b/new", "a.b/one", "a.b/two"]),
    "out of a set": (
        STRATEGIC,
        {"metadata": {"$deleteFromPrimitiveList/finalizers": ["a.b/one"], "$setElementOrder/finalizers": ["a.b/two"]}},
        finalizers,
        ["a.b/two"],
    ),
    "replace a mapping": (STRATEGIC, {"metadata": {"labels": {"$patch": "replace", "y": "3"}}}, labels, {"y": "3"}),
    "empty a mapping": (STRATEGIC, {"metadata": {"labels": {"$patch": "delete"}}}, labels, {}),
    "unknown directive": (STRATEGIC, {"metadata": {"$patch": "shuffle"}}, *REFUSED),
    "retain keys": (
        STRATEGIC,
        in_pod(volumes=[{"name": "v", "hostPath": {"path": "/x"}, "$retainKeys": ["name", "hostPath"]}]),
        volumes,
        [{"name": "v", "hostPath": {"path": "/x"}}],
    ),
    "retain too few": (STRATEGIC, in_pod(volumes=[{"name": "v", "emptyDir": {}, "$retainKeys": ["name"]}]), *REFUSED),
}


def labelled(**values):
    return cron_job(box("a"), metadata={"labels": values})


def relabel(**values):
    return {"metadata": {"labels": values}}


def only(**spec):
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "it"}, **in_pod(**spec)}


def remembered(obj):
    text = json.dumps(obj)
    return obj | {
        "metadata": obj["metadata"] | {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": text}}
    }


def conflict(text):
    return None, f"Apply failed with {text}"


# name: (steps as (verb, manager, body), what to look at after the last, what it must be or the last one's error)
HISTORIES = {
    "what is left out goes": (
        [("apply", "m", labelled(x="1", y="1")), ("apply", "m", labelled(y="2"))],
        labels,
        {"y": "2"},
    ),
    "the last label goes": ([("apply", "m", labelled(x="1")), ("apply", "m", cron_job(box("a")))], labels, None),
    "what is shared stays": (
        [("apply", "m", labelled(x="1")), ("apply", "n", labelled(x="1")), ("apply", "m", labelled(y="1"))],
        labels,
        {"x": "1", "y": "1"},
    ),
    "another's label stays": (
        [("apply", "m", labelled(x="1")), ("merge", "n", relabel(y="1")), ("apply", "m", cron_job(box("a")))],
        labels,
        {"y": "1"},
    ),
    "one conflict": (
        [("apply", "m", labelled(x="1")), ("merge", "n", relabel(x="2")), ("apply", "m", labelled(x="1"))],
        *conflict('1 conflict: conflict with "n" using batch/v1: .metadata.labels.x'),
    ),
    "two conflicts": (
        [("apply", "m", labelled(x="1")), ("apply", "n", cron_job(box("a", "two"), metadata={"labels": {"x": "2"}}))],
        *conflict(
            '2 conflicts: conflicts with "m":\n- .metadata.labels.x\n'
            '- .spec.jobTemplate.spec.template.spec.containers[name="a"].image'
        ),
    ),
    "force": ([("create", "m", BASE), ("force", "n", only(containers=[box("b", "two")]))], boxes, "a:one b:two c:one"),
    "items come and go": (
        [
            ("apply", "m", cron_job(box("a"), box("b"), box("c"))),
            ("apply", "n", only(containers=[box("y"), box("b"), box("z")])),
            ("apply", "m", cron_job(box("d"), box("c"), box("a"))),
            ("apply", "n", only(containers=[box("z")])),
        ],
        boxes,
        "d:one c:one z:one a:one",
    ),
    "a key with a default": (
        [
            ("create", "m", BASE),
            ("apply", "n", only(containers=[{"name": "a", "ports": [{"containerPort": 53, "name": "dns"}]}])),
        ],
        ports,
        [(53, "dns"), (53, None)],
    ),
    "a set": (
        [
            ("apply", "m", cron_job(box("a"), metadata={"finalizers": ["a.b/one", "a.b/two"]})),
            ("apply", "n", cron_job(box("a"), metadata={"finalizers": ["a.b/new"]})),
            ("apply", "m", cron_job(box("a"), metadata={"finalizers": ["a.b/two"]})),
        ],
        finalizers,
        ["a.b/two", "a.b/new"],
    ),
    "an atomic map": (
        [("apply", "m", cron_job(box("a"), nodeSelector={"a": "1"})), ("apply", "n", only(nodeSelector={"b": "1"}))],
        *conflict('1 conflict: conflict with "m": .spec.jobTemplate.spec.template.spec.nodeSelector'),
    ),
    "another sort of volume": (
        [
            ("apply", "m", cron_job(box("a"), volumes=[{"name": "v", "emptyDir": {}}])),
            ("apply", "m", cron_job(box("a"), volumes=[{"name": "v", "hostPath": {"path": "/x"}}])),
        ],
        volumes,
        [{"name": "v", "hostPath": {"path": "/x"}}],
    ),
    "from client-side apply": (
        [("create", "kubectl-client-side-apply", remembered(labelled(x="1"))), ("apply", "kubectl", labelled(x="2"))],
        labels,
        {"x": "2"},
    ),
    "edited since client-side apply": (
        [
            ("create", "m", remembered(labelled(x="1"))),
            ("merge", "n", relabel(x="3")),
            ("apply", "kubectl", labelled(x="2")),
        ],
        *conflict('1 conflict: conflict with "n" using batch/v1: .metadata.labels.x'),
    ),
    "after the owners were cleared": (
        [
            ("create", "m", labelled(x="1")),
            ("merge", "n", {"metadata": {"managedFields": [{}]}}),
            ("merge", "n", relabel(y="1")),
            ("apply", "m", labelled(x="2")),
        ],
        *conflict('1 conflict: conflict with "before-first-apply" using batch/v1: .metadata.labels.x'),
    ),
    "cleared with an empty list": (
        [("create", "m", labelled(x="1")), ("merge", "n", {"metadata": {"managedFields": []}})],
        lambda obj: "managedFields" in obj["metadata"],
        False,
    ),
    "many updaters": (
        [("create", "a", labelled()), *(("merge", name, relabel(**{name: "1"})) for name in "bcdefghijklm")],
        lambda obj: sorted(each["manager"] for each in obj["metadata"]["managedFields"]),
        ["ancient-changes", *"efghijklm"],
    ),
}

PATCHERS = {JSON: patching.json_patch, MERGE: patching.merge_patch, STRATEGIC: patching.strategic_patch}
NOW = "2100-01-01T00:00:00Z"


def take_step(live, verb, manager, body):
    if verb in ("apply", "force"):
        return patching.apply(live, body, manager, verb == "force", "", NOW)
    return patching.record_update(live, patching.merge_patch(live, body) if live else body, manager, "", NOW)
