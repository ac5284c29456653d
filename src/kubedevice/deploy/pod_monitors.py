"""The PodMonitors with which the Prometheus Operator scrapes our daemons."""

from collections.abc import Iterator, Sequence

from kubedevice.model.meta import Json

API_VERSION = "monitoring.coreos.com/v1"


def with_pod_monitors(objects: Sequence[Json]) -> list[Json]:
    """The objects, and then their PodMonitors, which replace any of the same name."""
    monitors = {(each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in _pod_monitors(objects)}

    def is_replaced(obj: Json) -> bool:
        metadata = obj.get("metadata") or {}
        return obj.get("kind") == "PodMonitor" and (metadata.get("namespace"), metadata.get("name")) in monitors

    return [*(each for each in objects if not is_replaced(each)), *monitors.values()]


def _pod_monitors(objects: Sequence[Json]) -> Iterator[Json]:
    """One for each DaemonSet and Deployment that runs kubedevice, whose metrics are on its container's first port."""
    for workload in (each for each in objects if each.get("kind") in ("DaemonSet", "Deployment")):
        containers = workload["spec"]["template"]["spec"]["containers"]
        if ours := list(filter(_has_metrics, containers)):
            given = workload["metadata"]
            metadata = {key: given[key] for key in ("name", "namespace", "labels") if key in given}
            endpoints = [_endpoint(each, is_per_node=workload["kind"] == "DaemonSet") for each in ours]
            spec = {"selector": workload["spec"]["selector"], "podMetricsEndpoints": endpoints}
            yield {"apiVersion": API_VERSION, "kind": "PodMonitor", "metadata": metadata, "spec": spec}


def _has_metrics(container: Json) -> bool:
    return (container.get("command") or ())[:1] == ["kubedevice"] and "name" in (container.get("ports") or [{}])[0]


def _endpoint(container: Json, is_per_node: bool) -> Json:
    endpoint: Json = {"port": container["ports"][0]["name"], "path": "/metrics"}
    if is_per_node:
        node = {"action": "replace", "sourceLabels": ["__meta_kubernetes_pod_node_name"], "targetLabel": "node"}
        endpoint["relabelings"] = [node]
    if container["command"][1:] == ["usage", "export"]:
        # These labels name a device's holder. An idle device has none, and must not get the exporter's own.
        endpoint["honorLabels"] = True
        endpoint["relabelings"].append({"action": "labeldrop", "regex": "namespace|pod|container"})
    return endpoint
