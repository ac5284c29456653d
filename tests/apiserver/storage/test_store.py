import contextlib

import pytest

from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.kinds.resources import PODS
from kubedevice.apiserver.storage.selection import Selection, select
from kubedevice.apiserver.storage.store import Store


def pod_on(node: str, name: str = "a") -> dict:
    return {"metadata": {"namespace": "default", "name": name}, "spec": {"nodeName": node}}


class Listener:
    def __init__(self, node, heard):
        self.hear = lambda event: heard.append((node, event.type))


def test_writes_and_lists_check_only_what_concerns_their_node(monkeypatch):
    store, heard, checks = Store(), [], []
    matches = Selection.matches
    monkeypatch.setattr(Selection, "matches", lambda *arguments: checks.append(1) or matches(*arguments))
    with contextlib.ExitStack() as stack:
        for node in ["", *map(str, range(1000))]:
            store.put(PODS, pod_on(node, f"resident-{node}"))
            selection = select(PODS.selectable, field_selector=f"spec.nodeName={node}")
            stack.enter_context(store.listening(PODS, selection, Listener(node, heard)))
        store.put(PODS, pod_on(""))
        store.put(PODS, pod_on("7"))
        listed = store.select(PODS, select(PODS.selectable, field_selector="spec.nodeName=7"))
        store.remove(PODS, ("default", "a"))
    store.put(PODS, pod_on("7"))
    assert sorted(heard) == [("", "ADDED"), ("", "DELETED"), ("7", "ADDED"), ("7", "DELETED")]
    assert [each.key[1] for each in listed] == ["a", "resident-7"]
    assert len(checks) < 20


def test_history_is_bounded_by_its_size_too(monkeypatch):
    monkeypatch.setattr("kubedevice.apiserver.storage.store.HISTORY_BYTES", 100_000)
    store = Store()
    for _ in range(500):
        store.put(PODS, pod_on("n" * 1000))
    assert len(store.events_since(PODS, Selection(), store.revision - 80)) == 80
    with pytest.raises(StatusError, match="too old"):
        store.events_since(PODS, Selection(), store.revision - 100)
