import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubedevice.apiserver.errors import PatchError
from kubedevice.apiserver.patching import (
    apply,
    differs_only_in_times,
    json_patch,
    merge_patch,
    record_update,
    strategic_patch,
)
from tests.apiserver.patch_cases import (
    BASE,
    HISTORIES,
    NOW,
    PATCHERS,
    PATCHES,
    box,
    cron_job,
    in_pod,
    labelled,
    op,
    pod_of,
    take_step,
)

LATER = "2200-01-01T00:00:00Z"


@pytest.mark.parametrize("name", PATCHES)
def test_patch(name):
    media_type, patch, look, expected = PATCHES[name]
    before = copy.deepcopy((BASE, patch))
    if look:
        assert look(PATCHERS[media_type](BASE, patch)) == expected
    else:
        with pytest.raises(PatchError):
            PATCHERS[media_type](BASE, patch)
    assert before == (BASE, patch)


@pytest.mark.parametrize("name", HISTORIES)
def test_history(name):
    (*steps, last), look, expected = HISTORIES[name]
    live = None
    for step in steps:
        live = take_step(live, *step)
    before = copy.deepcopy((live, last))
    if look:
        assert look(take_step(live, *last)) == expected
    else:
        with pytest.raises(PatchError) as refusal:
            take_step(live, *last)
        assert (refusal.value.code, str(refusal.value)) == (409, expected)
    assert before == (live, last)


def test_an_update_owns_what_it_changed():
    created = record_update(None, {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [box("a")]}}, "m", "", NOW)
    patch = {"spec": {"nodeName": "ignored"}, "status": {"conditions": [{"type": "Ready"}]}}
    updated = record_update(created, merge_patch(created, patch), "n", "status", LATER)
    assert [(each["manager"], each["fieldsV1"]) for each in updated["metadata"]["managedFields"]] == [
        ("m", {"f:spec": {"f:containers": {'k:{"name":"a"}': {".": {}, "f:name": {}, "f:image": {}}}}}),
        ("n", {"f:status": {"f:conditions": {".": {}, 'k:{"type":"Ready"}': {".": {}, "f:type": {}}}}}),
    ]
    assert record_update(updated, copy.deepcopy(updated), "o", "", LATER) == updated


def test_unsound_managed_fields_from_a_client_are_ignored():
    live = record_update(None, labelled(x="1"), "m", "", NOW)
    entry = live["metadata"]["managedFields"][0]
    for sent in ("text", [1], [entry | {"fieldsV1": {"": 1}}], [entry | {"manager": []}], [entry | {"operation": "x"}]):
        assert record_update(live, merge_patch(live, {"metadata": {"managedFields": sent}}), "n", "", LATER) == live


def test_applying_again_changes_nothing():
    config = cron_job(box("a", resources={"limits": {"cpu": 0.5}}), tolerations=[{"key": "a"}])
    live = apply(None, config, "m", False, "", NOW)
    assert pod_of(live)["containers"][0]["resources"] == {"limits": {"cpu": "500m"}}
    assert apply(live, config, "m", False, "", LATER) == live

    defaults = in_pod(tolerations=[{"key": "a", "operator": "Equal"}])
    stored = merge_patch(live, defaults)
    again = apply(stored, config, "m", False, "", LATER)
    assert not differs_only_in_times(stored, again)
    assert merge_patch(again, defaults) != stored
    assert differs_only_in_times(stored, merge_patch(again, defaults))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ([], "must be a JSON object"),
        ({"kind": "CronJob"}, "must state its apiVersion"),
        (BASE | {"kind": "Job"}, "has the kind Job, not CronJob"),
        (cron_job(metadata={"managedFields": []}), "must be nil"),
        (cron_job(box("a"), box("a")), r'containers: duplicate entries for key \[name="a"\]'),
        (cron_job({"image": "one"}), "lacks its key"),
        (BASE | in_pod(containers={"name": "a"}), "expected a list"),
    ],
)
def test_a_configuration_that_cannot_be_merged(config, cause):
    with pytest.raises(PatchError, match=cause):
        apply(BASE, config, "m", True, "", NOW)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


def variables(count):
    return [{"name": str(index)} for index in range(count)]


@pytest.mark.parametrize(
    ("patcher", "patch", "cause"),
    [
        (merge_patch, nested(101), "nested more than"),
        (strategic_patch, nested(101), "nested more than"),
        (json_patch, [op("add", "/a", nested(60)), op("add", "/a" * 60, nested(60))], "nested more than"),
        (json_patch, [op("test", "/a", None)] * 10_001, "maximum operations"),
        (json_patch, [op("copy", f"/spec/{n}", **{"from": "/spec"}) for n in range(60)], "copies more than"),
        (strategic_patch, in_pod(containers=[box("a", env=variables(200))] + [box("a", env=[])] * 200), "steps"),
    ],
)
def test_work_is_bounded(patcher, patch, cause, monkeypatch):
    monkeypatch.setattr("kubedevice.apiserver.patching.patches.MAX_STEPS", 10_000)
    with pytest.raises(PatchError, match=cause):
        patcher(BASE, patch)


FIELDS = ("name", "a", "containers", "ports", "containerPort", "labels", "annotations", "finalizers", "managedFields")
DIRECTIVES = ("$patch", "$retainKeys", "$setElementOrder/containers", "$deleteFromPrimitiveList/finalizers")
WORDS = st.sampled_from((*FIELDS, *DIRECTIVES, "delete", "replace", "op", "path", "from", "add", "move", "/spec"))
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(VALUES)
def test_any_body_gives_an_object_or_a_patch_error(value):
    live = apply(None, BASE, "m", False, "", NOW)
    before = copy.deepcopy(live)
    for body in ({"metadata": value}, {"spec": value}, in_pod(containers=value), in_pod(containers=[value]), [value]):
        whole = BASE | body if isinstance(body, dict) else body
        attempts = [(patcher, body) for patcher in PATCHERS.values()]
        attempts += [(apply, whole, manager, False, "", NOW) for manager in ("m", "kubectl")]
        for function, *arguments in attempts:
            try:
                assert isinstance(record_update(live, function(live, *arguments), "n", "", NOW), dict)
            except PatchError as error:
                assert error.code in (400, 409, 422)  # noqa: PT017
    assert live == before
