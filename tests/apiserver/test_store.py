import contextlib

from kubedevice.apiserver.resources import PODS
from kubedevice.apiserver.selection import Selection, select
from kubedevice.apiserver.store import Store


def pod_on(node: str, name: str = "a") -> dict:
    return {"metadata": {"namespace": "default", "name": name}, "spec": {"nodeName": node}}


def test_writes_and_lists_check_only_what_concerns_their_node(monkeypatch):
    store, heard, checks = Store(), [], []
    matches = Selection.matches
    monkeypatch.setattr(Selection, "matches", lambda self, obj: checks.append(obj) or matches(self, obj))
    with contextlib.ExitStack() as stack:
        for node in ["", *map(str, range(1000))]:
            store.put(PODS, pod_on(node, f"resident-{node}"))
            selection = select(PODS, field_selector=f"spec.nodeName={node}")
            stack.enter_context(store.listening(PODS, selection, lambda event, n=node: heard.append((n, event.type))))
        store.put(PODS, pod_on(""))
        store.put(PODS, pod_on("7"))
        listed = store.select(PODS, select(PODS, field_selector="spec.nodeName=7"))
        store.remove(PODS, ("default", "a"))
    store.put(PODS, pod_on("7"))
    assert sorted(heard) == [("", "ADDED"), ("", "DELETED"), ("7", "ADDED"), ("7", "DELETED")]
    assert [each["metadata"]["name"] for each in listed] == ["a", "resident-7"]
    assert len(checks) < 20
