import pytest
import yaml

from kubedevice.model.problems import InputError
from tests.deploy.printed import Printed, convert, original
from tests.support.command import EXAMPLES, call


def scraped(objects):
    """By the name of each PodMonitor: its endpoint, and the container and port that this finds."""
    found = {}
    workloads = [each for each in objects if each["kind"] in ("DaemonSet", "Deployment")]
    for monitor in (each for each in objects if each["kind"] == "PodMonitor"):
        wanted = monitor["spec"]["selector"]["matchLabels"].items()
        [workload] = (each for each in workloads if wanted <= each["spec"]["template"]["metadata"]["labels"].items())
        assert workload["metadata"]["namespace"] == monitor["metadata"]["namespace"]
        [endpoint], [container] = (
            monitor["spec"]["podMetricsEndpoints"],
            workload["spec"]["template"]["spec"]["containers"],
        )
        [port] = (each["containerPort"] for each in container["ports"] if each.get("name") == endpoint["port"])
        found[monitor["metadata"]["name"]] = endpoint, container, port
    assert len(found) == len(workloads)
    return found


@pytest.mark.parametrize(
    "what", ["--driver=fake", f"--driver={EXAMPLES / 'fabric.py'}", "--faults", "--usage-exporter"]
)
def test_each_daemon_is_scraped_where_it_listens(capsys, what):
    assert "PodMonitor" not in call(capsys, "manifests", what).stdout
    objects = list(yaml.safe_load_all(call(capsys, "manifests", what, "--pod-monitor", "-n", "devices").stdout))
    for _, container, port in scraped(objects).values():
        assert f"--listen=:{port}" in container["args"]


def test_the_exporters_series_get_no_labels_of_its_own_pod():
    endpoint, *_ = scraped(Printed("--usage-exporter", "--pod-monitor").objects)["kubedevice-usage"]
    assert endpoint["relabelings"][-1] == {"action": "labeldrop", "regex": "namespace|pod|container"}


def test_a_driver_in_the_nodes_network_leaves_loopback(tmp_path):
    (driver := tmp_path / "links.py").write_text(
        (EXAMPLES / "dice.py").read_text().replace("    name =", "    host_network = True\n    name =")
    )
    [(_, container, port)] = scraped(Printed("--driver", driver, "--pod-monitor").objects).values()
    assert port > 61000
    assert f"--listen=:{port}" in container["args"]


@pytest.mark.parametrize(
    "ports", [[], [{"containerPort": 9}, {"containerPort": 8080}], [{"containerPort": 8080, "name": "a"}]]
)
def test_a_converted_plugin_is_scraped_and_can_be_converted_again(ports):
    objects = convert(original(ports=ports), flags=["--pod-monitor"]).objects
    assert [port for *_, port in scraped(objects).values()] == [8080]
    assert convert(*objects, flags=["--pod-monitor"]).objects == objects


def test_a_plugin_on_loopback_cannot_be_scraped():
    plugin = original()
    plugin["spec"]["template"]["spec"]["containers"][0]["args"].append("--listen=127.0.0.1:80")
    with pytest.raises(InputError, match="must listen on every address"):
        convert(plugin, flags=["--pod-monitor"])
