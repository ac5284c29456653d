"""What a client may expect of an API server. Ours and the real one must both pass every scenario.

Scenarios share one real cluster, so each uses names of its own.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

import pytest
from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Conflict, Forbidden, Informer, NotFound, connect, record_event
from kubedevice.kube.kubeconfig import find_target
from kubedevice.kube.transport import Transport
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ClaimStatus, Consumer, DeviceStatus, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Event, Namespace, Node, Pod
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.slices import DeviceClass, ResourceSlice
from tests.apiserver.samples import DRIVER, allocation, claim, node, pod, resource_slice
from tests.support.waiting import DEADLINE_SECONDS, eventually

DRA = "/apis/resource.k8s.io"
CLAIMS = f"{DRA}/v1/namespaces/default/resourceclaims"
SLICES = f"{DRA}/v1/resourceslices"
PODS = "/api/v1/namespaces/default/pods"
KEEP = "example.com/keep"

Scenario = Callable[[Client, Transport], Awaitable[None]]
SCENARIOS: dict[str, Scenario] = {}


def scenario(function: Scenario) -> Scenario:
    SCENARIOS[function.__name__] = function
    return function


async def play(name: str, kubeconfig: Path | None = None) -> None:
    async with asyncio.timeout(DEADLINE_SECONDS), connect(kubeconfig) as client:
        http = Transport(find_target(kubeconfig, None))
        try:
            await SCENARIOS[name](client, http)
        finally:
            await http.close()


async def refused(call: Awaitable[object], code: int, reason: str, mentions: str = "") -> None:
    with pytest.raises(ApiError) as caught:
        await call
    assert (caught.value.code, caught.value.reason) == (code, reason), caught.value.message
    assert mentions in caught.value.message


async def names(client: Client, kind, **selectors) -> list[str]:
    return [each.name for each in await client.list(kind, **selectors)]


async def first_events(http: Transport, path: str, count: int, **query) -> list[dict]:
    async with contextlib.aclosing(http.stream(path, {"watch": "true", **query}, DEADLINE_SECONDS)) as events:
        return [await anext(events) for _ in range(count)]


@scenario
async def create_fills_in_defaults_and_empties_the_status(client, http):
    sent = replace(claim("fresh", uid="chosen", generation=7), status=ClaimStatus(allocation()))
    created = await client.create(sent)
    wish = created.spec.devices.requests[0].exactly
    assert (wish.allocation_mode, wish.count, created.status) == ("ExactCount", 1, ClaimStatus())
    assert created.namespace == "default"
    assert len(created.metadata.uid) == 36
    assert created.metadata.creation_timestamp.endswith("Z")
    assert await client.get(ResourceClaim, "fresh") == created


@scenario
async def quantities_come_back_canonical(client, http):
    raw = encode(resource_slice("canonical"))
    raw["spec"]["devices"][0]["capacity"] = {"a": {"value": "1024Mi"}, "b": {"value": 2000}, "c": {"value": "0.5"}}
    capacity = (await http.call("POST", SLICES, body=raw))["spec"]["devices"][0]["capacity"]
    assert capacity == {"a": {"value": "1Gi"}, "b": {"value": "2k"}, "c": {"value": "500m"}}


@scenario
async def names_are_unique_and_can_be_generated(client, http):
    first = await client.create(claim("taken"))
    await refused(client.create(claim("taken")), 409, "AlreadyExists", 'resourceclaims.resource.k8s.io "taken" already')
    await client.delete(ResourceClaim, "taken")
    await refused(client.get(ResourceClaim, "taken"), 404, "NotFound", 'resource.k8s.io "taken" not found')
    assert (await client.create(claim("taken"))).metadata.uid != first.metadata.uid
    generated = {(await client.create(claim("", generate_name="x" * 60))).name for _ in range(3)}
    assert [len(each) for each in generated] == [63] * 3
    await refused(client.create(claim("")), 422, "Invalid", "metadata.name: Required value")


@scenario
async def every_invalid_field_is_named(client, http):
    raw = encode(resource_slice("Bad"))
    raw["spec"]["pool"]["resourceSliceCount"] = 0
    for part in ('ResourceSlice.resource.k8s.io "Bad" is invalid: [', "metadata.name: ", "pool.resourceSliceCount: "):
        await refused(http.call("POST", SLICES, body=raw), 422, "Invalid", part)


@scenario
async def malformed_requests_are_refused(client, http):
    good = encode(await client.create(claim("target")))
    typo = encode(claim("typo")) | {"spec": {"device": {}}}
    for method, path, query, body, code, reason in [
        ("POST", CLAIMS, {}, good | {"spec": {"devices": {"requests": 1}}}, 400, "BadRequest"),
        ("POST", CLAIMS, {}, encode(claim("elsewhere", namespace="other")), 400, "BadRequest"),
        ("POST", CLAIMS, {"fieldValidation": "Strict"}, typo, 400, "BadRequest"),
        ("POST", f"{CLAIMS}/target", {}, good, 405, "MethodNotAllowed"),
        ("POST", f"{DRA}/v1/namespaces/absent/resourceclaims", {}, encode(claim("lost")), 404, "NotFound"),
        ("PUT", f"{CLAIMS}/other", {}, good, 400, "BadRequest"),
        ("PUT", f"{CLAIMS}/never-made", {}, encode(claim("never-made")), 404, "NotFound"),
        ("PATCH", f"{CLAIMS}/target", {}, {}, 415, "UnsupportedMediaType"),
        ("GET", SLICES, {"fieldSelector": "spec.pool.colour=red"}, None, 400, "BadRequest"),
        ("GET", SLICES, {"labelSelector": "a in b"}, None, 400, "BadRequest"),
        ("GET", f"{CLAIMS}/target/scale", {}, None, 404, "NotServed"),
        ("DELETE", f"{CLAIMS}/never-made", {}, None, 404, "NotFound"),
    ]:
        await refused(http.call(method, path, query, body), code, reason)
    assert "device" not in (await http.call("POST", CLAIMS, body=typo))["spec"]


@scenario
async def a_404_names_what_is_absent_unless_it_is_the_url(client, http):
    absent = claim("absent", resource_version="1")
    for call, subject in [
        (lambda: client.get(ResourceClaim, "absent"), ("resourceclaims", "absent")),
        (lambda: client.get(ResourceClaim, "absent", "nowhere"), ("resourceclaims", "absent")),
        (lambda: client.delete(ResourceClaim, "absent"), ("resourceclaims", "absent")),
        (lambda: client.update(absent), ("resourceclaims", "absent")),
        (lambda: client.update_status(absent), ("resourceclaims", "absent")),
        (lambda: client.patch(ResourceClaim, "absent", {}), ("resourceclaims", "absent")),
        (lambda: client.patch(ResourceClaim, "absent", {}, status=True), ("resourceclaims", "absent")),
        (lambda: client.bind(pod("absent"), "n"), ("pods", "absent")),
        (lambda: client.create(claim("lost", namespace="nowhere")), ("namespaces", "nowhere")),
    ]:
        with pytest.raises(NotFound) as caught:
            await call()
        assert (caught.value.plural, caught.value.name) == subject
    for path in (f"{DRA}/v9", f"{DRA}/v9/resourceslices/a", f"{DRA}/v1/gadgets/a", "/apis/example.com/v1/gadgets/a"):
        await refused(http.call("GET", path), 404, "NotServed")


@scenario
async def a_dry_run_stores_nothing(client, http):
    assert (await http.call("POST", CLAIMS, {"dryRun": "All"}, encode(claim("dry"))))["metadata"]["uid"]
    await client.create(claim("dry"))
    await http.call("DELETE", f"{CLAIMS}/dry", body={"dryRun": ["All"]})
    await http.call("DELETE", f"{CLAIMS}/dry", {"dryRun": "All"})
    assert not (await client.get(ResourceClaim, "dry")).metadata.deletion_timestamp


@scenario
async def updates_are_checked_against_version_and_uid(client, http):
    first = await client.create(resource_slice("versioned"))
    assert await client.update(first) == first
    relabelled = await client.update(replace(first, metadata=replace(first.metadata, labels={"a": "b"})))
    assert relabelled.metadata.resource_version != first.metadata.resource_version
    await refused(client.update(first), 409, "Conflict", "Operation cannot be fulfilled on resourceslices")
    stale = {"metadata": {"resourceVersion": first.metadata.resource_version}}
    await refused(client.patch(ResourceSlice, "versioned", stale), 409, "Conflict")
    await refused(client.update(resource_slice("versioned", uid="another")), 409, "Conflict")
    await refused(client.patch(ResourceSlice, "versioned", {"metadata": {"uid": "another"}}), 422, "Invalid")
    await refused(client.delete(ResourceSlice, "versioned", uid="another"), 409, "Conflict")
    unconditional = await client.update(resource_slice("versioned"))
    assert (unconditional.metadata.uid, unconditional.metadata.labels) == (first.metadata.uid, {})


@scenario
async def generations_count_changes_of_the_spec(client, http):
    assert (await client.create(resource_slice("counted"))).metadata.generation == 1
    for patch, generation in [({"metadata": {"labels": {"a": "b"}}}, 1), ({"spec": {"pool": {"generation": 2}}}, 2)]:
        assert (await client.patch(ResourceSlice, "counted", patch)).metadata.generation == generation
    await refused(client.patch(ResourceSlice, "counted", {"spec": {"driver": "x.io"}}), 422, "Invalid", "spec.driver")
    assert (await client.create(claim("uncounted"))).metadata.generation == 0


@scenario
async def status_and_the_rest_are_written_apart(client, http):
    created = await client.create(claim("apart"))
    both = replace(created, metadata=replace(created.metadata, finalizers=(KEEP,)), status=ClaimStatus(allocation()))
    allocated = await client.update_status(both)
    assert (allocated.metadata.finalizers, allocated.status.allocation) == ((), allocation())
    kept = await client.patch(ResourceClaim, "apart", {"metadata": {"finalizers": [KEEP]}, "status": None})
    assert (kept.metadata.finalizers, kept.status.allocation) == ((KEEP,), allocation())


@scenario
async def an_allocation_is_set_or_removed_but_never_edited(client, http):
    created = await client.create(claim("held"))
    consumers = (Consumer("example.com", "widgets", "w", "1"),)
    await refused(client.update_status(replace(created, status=ClaimStatus(None, consumers))), 422, "Invalid")
    reports = (DeviceStatus(DRIVER, "pool", "die-0"),)
    held = await client.update_status(replace(created, status=ClaimStatus(allocation(), devices=reports)))
    assert held.status.devices == reports
    edited = replace(held, status=ClaimStatus(allocation("die-1")))
    await refused(client.update_status(edited), 422, "Invalid", "status.allocation: ")
    freed = await client.patch(ResourceClaim, "held", {"status": {"allocation": None}}, status=True)
    assert freed.status == ClaimStatus()


@scenario
async def finalizers_hold_a_deleted_object(client, http):
    await client.create(claim("lingering", finalizers=(KEEP,)))
    await client.delete(ResourceClaim, "lingering")
    marked = await client.get(ResourceClaim, "lingering")
    assert marked.metadata.deletion_timestamp
    await client.delete(ResourceClaim, "lingering")
    assert await client.get(ResourceClaim, "lingering") == marked
    more = {"metadata": {"finalizers": [KEEP, "example.com/more"]}}
    await refused(client.patch(ResourceClaim, "lingering", more), 422, "Invalid", "metadata.finalizers: Forbidden")
    await client.patch(ResourceClaim, "lingering", {"metadata": {"finalizers": None}})
    await refused(client.get(ResourceClaim, "lingering"), 404, "NotFound")


@scenario
async def admin_access_needs_the_namespace_label(client, http):
    await refused(client.create(claim("admin", admin=True)), 422, "Invalid", "adminAccess: Forbidden")
    await client.create(Namespace(ObjectMeta(name="admins", labels={ADMIN_ACCESS_LABEL: "true"})))
    allowed = await client.create(claim("admin", admin=True, namespace="admins"))
    await client.update_status(replace(allowed, status=ClaimStatus(allocation(admin=True))))
    plain = replace(await client.create(claim("plain")), status=ClaimStatus(allocation(admin=True)))
    await refused(client.update_status(plain), 422, "Invalid", "results[0].adminAccess: Forbidden")


@scenario
async def a_namespace_that_is_being_deleted_takes_nothing_new(client, http):
    created = await client.create(Namespace(ObjectMeta(name="doomed")))
    assert (created.status, created.metadata.labels) == ({"phase": "Active"}, {"kubernetes.io/metadata.name": "doomed"})
    await client.create(claim("stubborn", namespace="doomed", finalizers=(KEEP,)))
    await client.delete(Namespace, "doomed")
    assert (await client.get(Namespace, "doomed")).status["phase"] == "Terminating"

    async def is_refused():
        try:
            await client.create(claim("", generate_name="late-", namespace="doomed"))
        except Forbidden:
            return True

    await eventually(is_refused)
    await refused(client.delete(Namespace, "default"), 403, "Forbidden")


@scenario
async def selectors_choose_what_is_listed_and_deleted(client, http):
    driver = "selected.example.com"
    for name, node_name, labels in [("s-c", "", {}), ("s-b", "n2", {"rank": "2"}), ("s-a", "n1", {"rank": "1"})]:
        await client.create(resource_slice(name, node_name, driver, labels=labels))
    for fields, labels, expected in [
        ("", "", "abc"),
        (",spec.nodeName=n1", "", "a"),
        (",spec.nodeName=", "", "c"),
        (",spec.nodeName!=n1", "", "bc"),
        (",metadata.name==s-b", "", "b"),
        ("", "rank", "ab"),
        ("", "!rank", "c"),
        ("", "rank = 1", "a"),
        ("", "rank!=1", "bc"),
        ("", "rank in (1, 2),rank notin (1)", "b"),
        ("", "rank>1", "b"),
    ]:
        found = await names(
            client, ResourceSlice, field_selector=f"spec.driver={driver}{fields}", label_selector=labels
        )
        assert found == [f"s-{each}" for each in expected], (fields, labels)
    await http.call("DELETE", SLICES, {"fieldSelector": f"spec.driver={driver}", "labelSelector": "rank"})
    assert await names(client, ResourceSlice, field_selector=f"spec.driver={driver}") == ["s-c"]


@scenario
async def every_version_shows_the_same_object(client, http):
    flat = {"metadata": {"name": "flat"}, "spec": {"devices": {"requests": [{"name": "r", "deviceClassName": "c"}]}}}
    beta = f"{DRA}/v1beta1/namespaces/default/resourceclaims"
    wish = {"deviceClassName": "c", "allocationMode": "ExactCount", "count": 1}
    assert (await http.call("POST", beta, body=flat))["spec"]["devices"]["requests"] == [{"name": "r", **wish}]
    assert (await http.call("GET", f"{CLAIMS}/flat"))["spec"]["devices"]["requests"] == [{"name": "r", "exactly": wish}]
    await client.create(resource_slice("nested"))
    [event] = await first_events(http, f"{DRA}/v1beta1/resourceslices", 1, fieldSelector="metadata.name=nested")
    assert event["object"]["apiVersion"] == "resource.k8s.io/v1beta1"
    assert event["object"]["spec"]["devices"][0]["basic"]["attributes"] == {"sides": {"int": 6}}


@scenario
async def discovery_lists_kinds_and_subresources(client, http):
    [group] = [each for each in (await http.call("GET", "/apis"))["groups"] if each["name"] == "resource.k8s.io"]
    assert group["preferredVersion"]["version"] == "v1"
    found = {each["name"]: each for each in (await http.call("GET", f"{DRA}/v1"))["resources"]}
    assert (found["resourceclaims"]["namespaced"], found["resourceslices"]["namespaced"]) == (True, False)
    assert found["resourceclaims/status"]["verbs"] == ["get", "patch", "update"]
    assert (await http.call("GET", "/version"))["minor"] == "34"


@scenario
async def a_watch_sees_objects_enter_and_leave_its_selector(client, http):
    _, since = await client.snapshot(DeviceClass)
    await client.create(DeviceClass(ObjectMeta(name="watched")))
    for labels in ({"seen": "1"}, {"other": "1"}, {"seen": None}, {"seen": "2"}):
        last = await client.patch(DeviceClass, "watched", {"metadata": {"labels": labels}})
    await client.delete(DeviceClass, "watched")
    events = await first_events(http, f"{DRA}/v1/deviceclasses", 5, resourceVersion=since, labelSelector="seen")
    seen = [(each["type"], each["object"]["metadata"]["labels"]["seen"]) for each in events]
    assert seen == [("ADDED", "1"), ("MODIFIED", "1"), ("DELETED", "1"), ("ADDED", "2"), ("DELETED", "2")]
    assert int(events[-1]["object"]["metadata"]["resourceVersion"]) > int(last.metadata.resource_version)
    assert "deletionTimestamp" not in events[-1]["object"]["metadata"]


@scenario
async def a_watch_marks_the_end_of_initial_events_and_times_out(client, http):
    await client.create(claim("initial"))
    query = {
        "watch": "true",
        "fieldSelector": "metadata.name=initial",
        "sendInitialEvents": "true",
        "resourceVersionMatch": "NotOlderThan",
        "allowWatchBookmarks": "true",
        "timeoutSeconds": 1,
    }
    added, bookmark, *_ = [each async for each in http.stream(CLAIMS, query, DEADLINE_SECONDS)]
    assert (added["type"], bookmark["type"]) == ("ADDED", "BOOKMARK")
    assert bookmark["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


@scenario
async def a_bound_pod_waits_for_its_kubelet(client, http):
    async with Informer(client, Pod, field_selector="spec.nodeName=far-away") as on_node:
        created = await client.create(pod("bound"))
        assert created.status.phase == "Pending"
        await refused(client.bind(replace(created, metadata=replace(created.metadata, uid="x")), "n"), 409, "Conflict")
        await client.bind(created, "far-away")
        bound = await on_node.until(lambda: on_node.objects.get(created.key))
        assert [(each.type, each.status) for each in bound.status.conditions] == [("PodScheduled", "True")]
        await refused(client.bind(created, "elsewhere"), 409, "Conflict", "already assigned")
        for asked, granted in [(None, 30), (60, 30), (10, 10)]:
            await client.delete(Pod, "bound", grace_seconds=asked)
            assert (await client.get(Pod, "bound")).metadata.deletion_grace_period_seconds == granted
        await client.patch(Pod, "bound", {"status": {"phase": "Running"}}, status=True)
        await client.delete(Pod, "bound", uid=created.metadata.uid, grace_seconds=0)
        await on_node.until(lambda: not on_node.objects)


@scenario
async def a_pod_that_cannot_be_running_goes_at_once(client, http):
    await client.create(pod("unbound"))
    await client.create(pod("finished", "far-off"))
    await client.patch(Pod, "finished", {"status": {"phase": "Succeeded"}}, status=True)
    for name in ("unbound", "finished"):
        await client.delete(Pod, name)
        with pytest.raises(NotFound):
            await client.get(Pod, name)


@scenario
async def patching_keeps_fields_that_are_not_modelled(client, http):
    raw = encode(pod("detailed", "far-off"))
    raw["spec"]["containers"][0]["command"] = ["sleep", "1"]
    await http.call("POST", PODS, body=raw)
    await client.patch(Pod, "detailed", {"metadata": {"labels": {"a": "b"}}})
    await client.patch(Pod, "detailed", {"status": {"message": "hello"}}, status=True)
    await refused(
        client.patch(Pod, "detailed", {"metadata": {"uid": "x"}}, status=True), 422, "Invalid", "metadata.uid"
    )
    stored = await http.call("GET", f"{PODS}/detailed")
    assert (stored["spec"]["containers"][0]["command"], stored["status"]["message"]) == (["sleep", "1"], "hello")
    with pytest.raises(Conflict):
        await client.delete(Pod, "detailed", uid="x")


@scenario
async def a_repeated_event_is_counted(client, http):
    for subject in (await client.create(claim("noted")), await client.create(node("noted-node"))):
        for message in ("once", "twice", "twice"):
            await record_event(client, subject, "Warning", "Noted", message, "test")
        events = await client.list(Event, field_selector=f"involvedObject.uid={subject.metadata.uid},reason=Noted")
        assert {each.message: each.count for each in events} == {"once": 1, "twice": 2}
    await client.delete(Node, "noted-node")
