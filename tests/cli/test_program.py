"""`kubectl device`. tests/real/test_live.py has it under the real kubectl."""

import json

import pytest

from kubedevice.analysis.listing import LISTED_KINDS, Listing, Scope
from kubedevice.cli.program import KUBECTL_PLUGIN
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.loader import read_manifests
from tests.support.command import call
from tests.support.dumps import dump
from tests.support.manifests import as_json, device_class, gpus, manifest, node, pod, resource_slice, running


def stored(namespace):
    return {"namespace": namespace, "resourceVersion": "1"}


CLUSTER = [
    *(manifest("Namespace", name) for name in ("team", "other")),
    node(),
    device_class(),
    resource_slice(gpus(2)),
    pod("ours", meta=stored("team")),
    pod("theirs", meta=stored("other")),
    running("busy", meta=stored("other")),
]


@pytest.fixture
def plugin(capsys, monkeypatch, tmp_path):
    """Calls it on that cluster, in a context whose namespace is `team`."""

    def read_cluster(_kubeconfig, _context, namespace, _more=()):
        manifests = read_manifests([InputFile("cluster.json", as_json(CLUSTER))], lambda _: None, "default")
        listing = Listing(namespace)
        listing.objects = [each.object for each in manifests.items]
        listing.listed = [Scope.of(kind) for kind in LISTED_KINDS]
        return listing

    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c", "namespace": "team"}}],
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "c", "user": {}}],
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kubedevice.analysis.live.read_cluster", read_cluster)
    monkeypatch.setenv("KUBECONFIG", "config")
    (tmp_path / "config").write_text(json.dumps(config))
    (tmp_path / "new.json").write_text(as_json([pod("new")]))
    (tmp_path / "dump.json").write_text(json.dumps(dump(node(), pod("dumped"))))
    return lambda words: call(capsys, *words.split(), name=KUBECTL_PLUGIN)


@pytest.mark.parametrize(
    ("words", "reported"),
    [
        ("why ours", "team/ours"),
        ("why pod/ours", "team/ours"),
        ("why", "team/ours"),
        ("why -n other", "other/theirs"),
        ("-n other why", "other/theirs"),
        ("--context=c -nother why theirs", "other/theirs"),
        ("why -A", "other/theirs team/ours"),
        ("-A plan -n team", "other/theirs team/ours"),
        ("plan --without node-1", "other/busy other/theirs team/ours"),
        ("plan -f new.json", "other/theirs team/new team/ours"),
        ("plan -f new.json --no-live", "default/new"),
        ("plan -f dump.json", "default/dumped"),
    ],
)
def test_which_pods_are_reported(plugin, words, reported):
    pods = json.loads(plugin(f"{words} -o json").stdout)["pods"]
    assert sorted(f"{each['namespace']}/{each['name']}" for each in pods) == reported.split()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("why theirs", "there is one in the namespace other"),
        ("plan -f dump.json --live", "is a dump of a cluster"),
        ("plan -f dump.json --context c", "is a dump of a cluster"),
        ("why --no-live", "give manifests with -f"),
        ("run", "give manifests with -f"),
        ("usage --socket absent.sock", "absent.sock"),
    ],
)
def test_refusals(plugin, words, message):
    done = plugin(words)
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize("words", ["usage", "usage -A"])
def test_usage_is_of_the_cluster(plugin, words):
    assert len(json.loads(plugin(f"{words} -o json").stdout)["devices"]) == 2


@pytest.mark.parametrize("command", ["plan", "why", "usage", "dump", "cluster"])
def test_help_has_the_name_that_was_typed(plugin, capsys, command):
    text = plugin(f"{command} --help").stdout
    assert text.startswith(f"Usage: kubectl device {command} ")
    assert f"\n    kubectl device {command} " in text
    assert "kubedevice " not in text
    assert f"\n    kubedevice {command} " in call(capsys, command, "--help").stdout


def test_a_hint_has_the_name_that_was_typed(plugin, tmp_path):
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: c, version: 1.0.0}")
    (tmp_path / "chart/templates/pod.yaml").write_text("name: {{ .Release.Name }}")
    assert "| kubectl device plan -f -" in plugin("plan -f chart").stderr
