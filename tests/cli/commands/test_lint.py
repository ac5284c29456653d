"""`lint` on whole repositories, and its formats."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubedevice.cli import kubedevice
from kubedevice.cli.errors import exit_status
from kubedevice.manifests.codes import Code
from kubedevice.manifests.skipped import Skip
from tests.support.kueue import job
from tests.support.manifests import device_class, gpus, manifest, pod, resource_slice, template, wish
from tests.support.repositories import BAD, CHART, CI_CONFIG, GOOD, PATCH, PLAIN_POD, TEMPLATE, using_pod, write_tree

ROOT = Path(__file__).parents[3]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes the files, runs a command among them, and gives its status, output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)

    def run(files, *arguments, stdin=""):
        write_tree(tmp_path, files)
        with CliRunner().isolation(input=stdin) as (stdout, stderr, _):
            status = exit_status(lambda: kubedevice.main(["lint", *arguments], standalone_mode=False))
            return status, stdout.getvalue().decode(), stderr.getvalue().decode()

    return run


def summary(output):
    """Each finding, warning and skipped path of `-o json` as a line."""
    report = json.loads(output)
    lines = [f"{each['file']} {each['code']}" for each in report["findings"]]
    lines += (f"{each['file']} warns {each['code']}" for each in report["warnings"])
    return lines + [f"{each['path']} skipped {each['reason']}" for each in report["skipped"]]


def named_request(name):
    found = template("t", wish())
    found["spec"]["spec"]["devices"]["requests"][0]["name"] = name
    return found


COMPUTE_DOMAIN = {
    "apiVersion": "resource.nvidia.com/v1beta1",
    "kind": "ComputeDomain",
    "metadata": {"name": "d"},
    "spec": {"channel": {"resourceClaimTemplate": {"name": "channel"}}},
}
FLUX = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: k}\nspec: {path: ./a}\n"


def deployment(api_version="apps/v1", **spec):
    labels = {"app": "web"}
    pods = {"metadata": {"labels": labels}, "spec": PLAIN_POD[0]["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": pods} | spec
    return {"apiVersion": api_version, "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


def overlaid(objects, fields):
    """A base, and an overlay two steps above it."""
    return {
        "base/a.yaml": objects,
        "base/kustomization.yaml": "resources: [a.yaml]",
        "mid/kustomization.yaml": "resources: [../base]",
        "prod/kustomization.yaml": f"resources: [../mid]\n{fields}",
    }


OVERLAID = [
    "prod/kustomization.yaml warns kustomization",
    *(f"{name}/kustomization.yaml skipped kustomization" for name in ("base", "mid", "prod")),
]
REPOSITORIES = {
    **{
        f"a Deployment of {version}": ({"a.yaml": [deployment(version)]}, ["a.yaml invalid"])
        for version in ("extensions/v1beta1", "app/v1", "apps.k8s.io/v1")
    },
    "somebody else's Deployment": ({"a.yaml": [deployment("example.com/v1")]}, ["a.yaml warns unknown-workload"]),
    "Flux's variables": (
        {"a.yaml": [deployment(replicas="${REPLICAS}")], "b.yaml": [using_pod(templates=["${GPU}"])]},
        ["a.yaml unrendered", "b.yaml unrendered", "b.yaml unrendered"],
    ),
    "a variable mends no field's name": ({"a.yaml": [deployment(replica="${REPLICAS}")]}, ["a.yaml invalid"]),
    "an overlay's labels make the selector": (
        overlaid([deployment(selector=None)], "commonLabels: {a: b}"),
        ["base/a.yaml warns kustomization", *OVERLAID],
    ),
    "an overlay's namespace makes no selector": (
        overlaid([deployment(selector=None)], "namespace: lab"),
        ["base/a.yaml invalid", "base/a.yaml invalid", *OVERLAID],
    ),
    "an overlay's namespace reaches its base": (
        overlaid([GOOD[0], using_pod(templates=["t"], meta={"namespace": "lab"})], "namespace: lab"),
        OVERLAID,
    ),
    "values under other names": (
        {"a.yaml": GOOD, "c/Chart.yaml": ""} | dict.fromkeys(["c/dev-values.yaml", "c/values/a.yaml"], PATCH),
        [f"c/{name}.yaml skipped chart" for name in ("Chart", "dev-values", "values/a")],
    ),
    "a mistake deep down": ({"a.yaml": GOOD, "x/y/z/b.YML": BAD}, ["x/y/z/b.YML invalid"]),
    "broken files hide nothing": (
        {"a.yaml": "a: b\n c: [\n", "b.yaml": b"ab\x01", "c.json": BAD},
        ["a.yaml invalid", "b.yaml unreadable", "c.json invalid", "b.yaml skipped unreadable"],
    ),
    "other YAML and JSON": (
        {"a.yaml": GOOD, "ci.yaml": CI_CONFIG, "play.yml": "- name: {{ x }}\n", "ts.json": '{\n// a\n"a": [}'},
        [f"{name} skipped not-a-manifest" for name in ("ci.yaml", "play.yml", "ts.json")],
    ),
    "an empty file": ({"a.yaml": GOOD, "b.yaml": "# later\n"}, ["b.yaml skipped empty"]),
    "a manifest without its header": (
        {"a.yaml": "kind: Pod\nmetadata: {}\n", "b.yaml": "metadata: {}\nspec: {}\n"},
        ["a.yaml invalid", "b.yaml invalid"],
    ),
    "each version of an object is checked": (
        {"dev/a.yaml": [using_pod(templates=["typo"])], "prod/a.yaml": GOOD},
        ["dev/a.yaml reference"],
    ),
    "the nearest definition counts": (
        {
            "a/t.yaml": [named_request("one")],
            "a/p.yaml": [using_pod(templates=["t"], request="one")],
            "b/t.yaml": [named_request("two")],
            "b/p.yaml": [using_pod(templates=["t"], request="one")],
        },
        ["b/p.yaml reference"],
    ),
    "a definition in another directory": ({"a/t.yaml": GOOD[:1], "b/p.yaml": GOOD[1:]}, []),
    "one name twice in a directory": ({"a.yaml": GOOD, "b.yaml": PLAIN_POD}, ["b.yaml warns duplicate-object"]),
    "one pool in two examples": ({f"{x}/s.yaml": [resource_slice(gpus(1), name=x)] for x in "ab"}, []),
    "another example's classes": ({"a/c.yaml": [device_class("nic.example.com")], "b/p.yaml": GOOD}, []),
    "its own classes": ({"c.yaml": [device_class("nic.example.com")], "p.yaml": GOOD}, ["p.yaml warns unknown-class"]),
    "a template that a ComputeDomain makes": ({"a.yaml": [COMPUTE_DOMAIN, using_pod(templates=["channel"])]}, []),
    "a claim that no container lists": (
        {"a.yaml": [GOOD[0], pod("p", templates=["t"], containers=[{"name": "main", "image": "x"}])]},
        ["a.yaml warns unused-claim"],
    ),
    "a topology on the workload": (
        {"a.yaml": [job(2, meta={"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}})]},
        ["a.yaml warns ignored-annotation"],
    ),
    "a warning in each file": (
        {f"{x}.yaml": [manifest("Node", x, spec={"zzzzzz": 1})] for x in "ab"},
        ["a.yaml warns unknown-field", "b.yaml warns unknown-field"],
    ),
    "a chart": (
        CHART | {"chart/templates/a.yaml": TEMPLATE, "chart/templates/b.yaml": TEMPLATE, "chart/templates/c.yaml": BAD},
        [
            "chart/templates/a.yaml unrendered",
            "chart/templates/c.yaml invalid",
            *(f"chart/{name}.yaml skipped chart" for name in ("Chart", "values")),
            *(f"chart/templates/{name}.yaml skipped template" for name in "ab"),
        ],
    ),
    "an overlay with a patch": (
        {
            "base/kustomization.yaml": "resources: [a.yaml]",
            "base/a.yaml": GOOD,
            "prod/kustomization.yaml": "resources: [../base]\npatchesStrategicMerge: [more/patch.yaml]",
            "prod/more/patch.yaml": PATCH,
        },
        [
            "prod/kustomization.yaml unrendered",
            *(f"{name}/kustomization.yaml skipped kustomization" for name in ("base", "prod")),
            "prod/more/patch.yaml skipped patch",
        ],
    ),
    "a kustomization that sets the namespace": (
        {
            "kustomization.yaml": "namespace: lab\nresources: [a.yaml]",
            "a.yaml": [GOOD[0], using_pod(templates=["t"], meta={"namespace": "lab"})],
        },
        ["kustomization.yaml warns kustomization", "kustomization.yaml skipped kustomization"],
    ),
    "a namespace makes no template": (
        {"kustomization.yaml": "namespace: lab\nresources: [a.yaml]", "a.yaml": GOOD[1:]},
        ["a.yaml reference", "kustomization.yaml warns kustomization", "kustomization.yaml skipped kustomization"],
    ),
    "a remote base may": (
        {"kustomization.yaml": "resources: [a.yaml, 'https://example.invalid/gpu']", "a.yaml": GOOD[1:]},
        ["kustomization.yaml unrendered", "a.yaml warns reference", "kustomization.yaml skipped kustomization"],
    ),
    "Flux's Kustomization is an object": ({"kustomization.yaml": FLUX}, []),
}


@pytest.mark.parametrize(("files", "expected"), REPOSITORIES.values(), ids=REPOSITORIES)
def test_repository(run, files, expected):
    status, output, _ = run(files, "-f", ".", "-o", "json")
    assert summary(output) == expected
    assert status == any(len(each.split()) == 2 for each in expected)


def test_it_says_what_it_checked(run):
    files = {
        "a.yaml": GOOD,
        "b/c.yaml": [COMPUTE_DOMAIN | {"kind": "Widget"}],
        "ci.yaml": CI_CONFIG,
        "b/old/d.yaml": BAD,
    }
    arguments = (".", "a.yaml", "--exclude", "old/")
    assert run(files, *arguments)[1].splitlines() == [
        "skipped 1 as no manifest: ci.yaml",
        "skipped 1 as excluded: b/old",
        "for Kubernetes 1.34 (the default of --release) with its default gates",
        "checked 3 objects in 2 files, 1 of them only for syntax and pod templates (Widget)",
        "no findings",
    ]
    assert json.loads(run({}, *arguments, "-o", "json")[1])["checked"] == {"files": 2, "objects": 3}


def test_a_component_is_rendered_through_its_overlay(run):
    files = overlaid(GOOD, "components: [../gpu]") | {
        "gpu/kustomization.yaml": "kind: Component\npatches: [{patch: x}]"
    }
    assert "render what includes it: kubectl kustomize ./prod | kubedevice lint" in run(files, ".")[1]


def test_a_finding_in_helms_output_names_the_template(run):
    bad = json.dumps(BAD[0])
    rendered = f"---\n# Source: c/templates/a.yaml\n{bad}\n---\n{bad}\n---\n# Source: c/templates/b.yaml\n{bad}\n"
    places = [each.partition("ResourceClaim")[0] for each in run({}, "-", stdin=rendered)[1].splitlines()[:3]]
    assert places == ["<stdin>:3: from c/templates/a.yaml: ", "<stdin>:5: ", "<stdin>:8: from c/templates/b.yaml: "]


def test_a_hidden_directory_is_checked_if_it_is_named(run):
    assert summary(run({"a.yaml": GOOD, ".k8s/b.yaml": BAD}, ".", ".k8s", "-o", "json")[1]) == [".k8s/b.yaml invalid"]


EMPTY = {
    "no file": ({"a.txt": ""}, ".", "holds no .json"),
    "standard input": ({}, "-", "<stdin>: it holds no object"),
    "only comments": ({"a.yaml": "# a\n---\n"}, "a.yaml", "a.yaml: it holds no object"),
    "an empty List": ({"a.yaml": "{apiVersion: v1, kind: List, items: []}"}, ".", "no manifest to check"),
    "no manifests": ({"ci.yaml": CI_CONFIG}, ".", "skipped 1 as no manifest"),
    "only templates": (
        CHART | {"chart/templates/a.yaml": TEMPLATE},
        "chart",
        "helm template ./chart | kubedevice lint",
    ),
    "a chart's templates": (CHART | {"chart/templates/a.yaml": TEMPLATE}, "chart/templates", "helm template ./chart "),
}


@pytest.mark.parametrize(("files", "argument", "message"), EMPTY.values(), ids=EMPTY)
def test_nothing_to_check_is_an_error(run, files, argument, message):
    status, output, errors = run(files, "-f", argument, "--ignore", "empty,unrendered")
    assert (status, output) == (2, "")
    assert message in errors


def test_an_empty_pipe_does_not_pass_beside_other_files(run):
    status, output, _ = run({"a.yaml": GOOD}, "-f", "a.yaml", "-f", "-", "-o", "json")
    assert (status, summary(output)) == (1, ["<stdin> empty"])


def test_ignore(run):
    files = {"a.yaml": [*BAD, pod("p", ["absent"], containers=[{"name": "main", "image": "x"}])]}
    status, output, errors = run(files, ".", "--ignore", "invalid")
    assert (status, output.splitlines()[-1], "[unused-claim]" in errors) == (1, "1 finding, 1 ignored", True)
    status, output, errors = run(files, ".", "--ignore", "invalid,reference", "--ignore", "unused-claim")
    assert (status, output.splitlines()[-1], errors) == (0, "no findings, 3 ignored", "")
    status, _, errors = run(files, ".", "--ignore", "refrence")
    assert (status, 'did you mean "reference"' in errors) == (2, True)


def test_github_commands_are_escaped(run, tmp_path):
    files = {"a,b:%\n::x.yaml": [template("t", wish(where="1 % +"))], "\n::error::b.yaml": CI_CONFIG}
    status, output, _ = run(files, str(tmp_path), "-o", "github")
    command, *rest = output.splitlines()
    assert status == 1
    assert re.match(r"::error file=a%2Cb%3A%25%0A%3A%3Ax.yaml,line=\d+,title=invalid::Resource.*1 %25 \+", command)
    assert [each.split()[0] for each in rest] == ["skipped", "for", "checked", "1"]


def test_sarif(run):
    status, output, _ = run({"my dir/a.yaml": BAD, "kustomization.yaml": "resources: []"}, ".", "-o", "sarif")
    log = json.loads(output)
    (analysis,) = log["runs"]
    assert (status, log["version"]) == (1, "2.1.0")
    found = []
    for result in analysis["results"]:
        assert analysis["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
        place = result["locations"][0]["physicalLocation"]
        assert place["region"]["startLine"] >= 1
        found.append((result["level"], result["ruleId"], place["artifactLocation"]["uri"]))
    assert found == [("error", "invalid", "my%20dir/a.yaml"), ("warning", "kustomization", "kustomization.yaml")]


COMMITS = {
    "a mistake": ("bad.yaml", 1, ["bad.yaml invalid"]),
    "a pod whose template did not change": ("app/pod.yaml", 0, []),
    "a pod whose template is nowhere": ("lost.yaml", 1, ["lost.yaml reference"]),
    "no manifest": ("ci.yaml", 0, ["ci.yaml skipped not-a-manifest"]),
    "a workflow": (".github/ci.yml", 0, [".github/ci.yml skipped not-a-manifest"]),
    "a pod in a hidden directory": (".k8s/pod.yaml", 0, []),
    "a vendored file": ("vendor/bad.yaml", 0, ["vendor/bad.yaml skipped vendored"]),
    "values": ("chart/values.yaml", 0, ["chart/values.yaml skipped chart"]),
    "a template": (
        "chart/templates/a.yaml",
        0,
        [f"chart/templates/a.yaml {x}" for x in ("warns unrendered", "skipped template")],
    ),
    "a patch that is kept elsewhere": ("patches/a.yaml", 0, ["patches/a.yaml skipped patch"]),
    "a patch": ("prod/patch.yaml", 0, ["prod/patch.yaml warns unrendered", "prod/patch.yaml skipped patch"]),
}


@pytest.mark.parametrize(("changed", "status", "expected"), COMMITS.values(), ids=COMMITS)
def test_pre_commit_hook(run, changed, status, expected):
    files = CHART | {
        "bad.yaml": BAD,
        "vendor/bad.yaml": BAD,
        ".k8s/claim.yaml": [template("own", wish())],
        ".k8s/pod.yaml": [using_pod(templates=["own"])],
        "app/claim.yaml": GOOD[:1],
        "app/pod.yaml": GOOD[1:],
        "lost.yaml": [using_pod(templates=["absent"])],
        "ci.yaml": CI_CONFIG,
        ".github/ci.yml": CI_CONFIG,
        "chart/templates/a.yaml": TEMPLATE,
        "prod/kustomization.yaml": "patches: [{path: patch.yaml}, {path: ../patches/a.yaml}]",
        "patches/a.yaml": PATCH,
        "prod/patch.yaml": PATCH,
    }
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, command, *flags = shlex.split(hook["entry"])
    assert (program, command, bool(re.search(hook["files"], changed))) == ("kubedevice", "lint", True)
    found, output, _ = run(files, *flags, "-o", "json", changed)
    assert (found, summary(output)) == (status, expected)


def test_every_code_and_reason_to_skip_is_documented():
    guide = (ROOT / "docs/guide/lint.md").read_text()
    assert [each for each in (*Code, *Skip) if f"`{each}`" not in guide] == []
