"""The release's own kubectl runs one script against our API server and against the real one. The results must agree.

docs/reference/cluster.md lists what is masked here because it differs.
"""

import asyncio
import difflib
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubedevice.apiserver import ApiServer
from kubedevice.cel import check_selector
from kubedevice.model.configuration import configure
from kubedevice.model.releases import GATES, RELEASES
from tests.real.kubectl_script import NAMESPACE, Step, steps
from tests.support import real

pytestmark = pytest.mark.real

UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
AGE = re.compile(r"( +\d+s\b)+")
CAUSE = re.compile(
    r"([\w.\[\]/-]+): (Required value|Invalid value|Unsupported value|Duplicate value|Forbidden|Too \w+)"
)
FROM_ADMISSION = {"serviceAccount", "serviceAccountName"}


def masked(value):
    """Without what must differ, and without the difference between an empty field and none."""
    if isinstance(value, str):
        return TIME.sub("TIME", UID.sub("UID", value))
    if isinstance(value, list):
        return [masked(each) for each in value]
    if not isinstance(value, dict):
        return value
    match value.get("kind"), value:
        case "Pod", {"spec": spec}:
            value = value | {"spec": {key: each for key, each in spec.items() if key not in FROM_ADMISSION}}
            value["metadata"].pop("generation", None)
        case (("Deployment" | "Job" | "Node"), _):  # the real cluster's controllers write these
            value = value | {"status": None}
            value["metadata"].get("annotations", {}).pop("node.alpha.kubernetes.io/ttl", None)
    fields = {key: masked(each) for key, each in value.items() if key != "resourceVersion"}
    return {key: each for key, each in fields.items() if each not in (None, "", {}, [])}


def documents(text):
    position, decoder = 0, json.JSONDecoder()
    while text[position:].strip():
        document, position = decoder.raw_decode(text, text.index("{", position))
        yield masked(document)


def complaints(log):
    """Each refusal's code, reason and causes, and each warning. Our messages are worded differently."""
    log = log.replace("metadata.taints", "spec.taints")
    found = [each for each in re.findall(r"^Warning: (.*)", log, re.MULTILINE) if "deprecated" not in each]
    for line in re.findall(r"^(?:Error from server|The \S+ .*is invalid|error: ).*(?:\n\* .*)*", log, re.MULTILINE):
        reason = re.match(r"Error from server( \(\w+\))?|The \S+|error", line)[0]
        found.append((reason, sorted(set(CAUSE.findall(line))), re.findall(r'unknown field "(\S+)"', line)))
    immutable = sorted(re.findall(r'[\w.]+: Invalid value: "(?!null)[^"]*": field is immutable', log))
    return found + immutable + re.findall(r"conflicts? with .*", log)


def writes(log):
    """The codes with which the server answered writes. kubectl repeats one that loses a race with a controller."""
    replies = re.findall(r'(POST|PUT|PATCH|DELETE)(?:" url="| )https://[^/]+([^?" ]+)\S* (?:status=")?(\d{3})', log)
    return {f"{method} {path}": code for method, path, code in replies}


SHOWN = {
    "text": lambda text: text.splitlines(),
    "json": lambda text: list(documents(text)),
    "table": lambda text: [
        AGE.sub(" AGE", masked(line)).split() for line in text.splitlines() if "noderes" not in line
    ],
    "headings": lambda text: re.findall(r"^(?:Name|Labels|Kind|Spec|Status):", text, re.MULTILINE),
    "fields": lambda text: sorted(re.findall(r"^( +\w+)\t", text, re.MULTILINE)),
}


def run(step: Step, kubeconfig, cache):
    command = [
        "kubectl",
        "--kubeconfig",
        kubeconfig,
        "--cache-dir",
        cache,
        "-v=6",
        "-n",
        NAMESPACE,
        *step.command.split(),
    ]
    stdin = "\n".join(map(json.dumps, step.input or ()))
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    return {
        "exit": done.returncode,
        "output": SHOWN[step.shows](done.stdout),
        "complaints": complaints(done.stderr),
        "writes": writes(done.stderr),
    }


def play(script, kubeconfig, cache):
    return [run(step, kubeconfig, cache) for step in script]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubectl")
    release = int(json.loads(real.kubectl("get", "--raw=/version"))["minor"].rstrip("+"))
    on = re.findall(
        r'kubernetes_feature_enabled\{name="(\w+)".* 1$', real.kubectl("get", "--raw=/metrics"), re.MULTILINE
    )
    gates = ",".join(f"{gate.name}={gate.name in on}" for gate in GATES if RELEASES[release].has(gate))
    script = [Step(f"create namespace {NAMESPACE} -o json", shows="json"), *steps(release)]

    async def ours():
        async with ApiServer(
            check_selector, configuration=configure(RELEASES[release], gates, "api/all=true")
        ) as server:
            server.write_kubeconfig(directory / "config")
            return await asyncio.to_thread(play, script, directory / "config", directory / "ours")

    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(play, script, os.environ["KUBECONFIG"], directory / "theirs")
        return list(zip(script, asyncio.run(ours()), theirs.result(), strict=True))


def test_both_servers_give_the_same_results(results):
    def lines(result):
        return json.dumps(result, indent=1, sort_keys=True).splitlines()

    differences = [
        "\n".join(
            [
                f"kubectl {step.command}",
                *difflib.unified_diff(lines(theirs), lines(ours), "real", "ours", n=3, lineterm=""),
            ]
        )
        for step, ours, theirs in results
        if ours != theirs
    ]
    if differences:
        pytest.fail("\n\n".join(differences), pytrace=False)


def test_the_script_sees_what_it_is_meant_to_compare(results):
    codes = {code for _, ours, _ in results for code in ours["writes"].values()}
    assert codes >= {"200", "201", "400", "404", "409", "422"}
    assert any(each[1] for _, ours, _ in results for each in ours["complaints"] if isinstance(each, tuple))
    assert [step.command for step, ours, _ in results if step.shows != "text" and not ours["output"]] == []
