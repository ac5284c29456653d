"""Credential providers and pull records, held against the kubelet of 1.34. The tests set its flags themselves."""

import asyncio
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kubedevice.credentials.config import read_config
from kubedevice.credentials.plugin import Provider
from kubedevice.credentials.pods import Pod, PullSecret, ServiceAccount
from kubedevice.credentials.pulling import ImagePolicy
from kubedevice.credentials.records import Records
from kubedevice.credentials.reports import list_records
from tests.credentials.configs import CONFIGS, OPTIONAL, REQUIRED, TOKEN, config, provider, write_config
from tests.support.real import get, kubectl, wait_for
from tests.support.registry import registry

pytestmark = pytest.mark.real

ROOT = Path("/var/lib/kubelet")
HOST, PASSWORD = "localhost:5000", "<op\xe9n&sesame>"


def flags(path, bin_dir):
    return [f"--image-credential-provider-config={path}", f"--image-credential-provider-bin-dir={bin_dir}"]


def kubelet_accepts(directory, path, bin_dir):
    """A further kubelet, with no API server, is ended as soon as it is past its providers."""
    command = [
        *("kubelet", "--config", Path(os.environ["KUBECONFIG"]).with_name("kubelet.json"), "--node-ip=192.0.2.1"),
        *(f"--root-dir={directory}/root", "--enable-server=false", "--healthz-port=0", "--read-only-port=0"),
        *flags(path, bin_dir),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        try:
            log = []
            for line in process.stderr:
                log.append(line)
                if "Failed to register CRI auth plugins" in line:
                    return False
                if "Started kubelet" in line:
                    return True
        finally:
            process.kill()
    raise AssertionError("".join(log))


def test_configs_get_the_kubelets_verdict(tmp_path):
    places = {name: tmp_path / str(index) for index, name in enumerate(CONFIGS)}
    written = {name: write_config(places[name], content) for name, (content, _) in CONFIGS.items()}
    with ThreadPoolExecutor(3) as pool:
        theirs = pool.map(lambda name: kubelet_accepts(places[name], *written[name]), CONFIGS)
        ours = {name: not read_config(*written[name]).mistakes for name in CONFIGS}
        assert ours == dict(zip(CONFIGS, theirs, strict=True))


PROVIDER = f"""#!{sys.executable}
import json, os, sys
from kubedevice import Credentials, provide_credentials

def login(request):
    with open(os.environ["RUNS"], "a") as runs:
        print(json.dumps([request.image, bool(request.token), request.annotations]), file=runs)
    password = request.token if sys.argv[2:] else os.environ["REGISTRY_PASSWORD"]
    return Credentials(os.path.basename(sys.argv[0]), password, cache_by=sys.argv[1])

provide_credentials(login)
"""
ANNOTATED = {REQUIRED: ["example.com/team"], OPTIONAL: ["example.com/tier"]}
PROVIDERS = {
    "token": {"args": ["Image"], "tokenAttributes": TOKEN | ANNOTATED},
    "account": {"args": ["Image"], "tokenAttributes": TOKEN | ANNOTATED | {"cacheType": "ServiceAccount"}},
    "node": {"args": ["Registry"], "apiVersion": "credentialprovider.kubelet.k8s.io/v1alpha1"},
    "uncached": {"args": ["Image"], "defaultCacheDuration": "0s"},
    "echo": {"args": ["Image", "the token"], "tokenAttributes": TOKEN | {"cacheType": "ServiceAccount"}},
}
ACCOUNTS = {
    "red": {"example.com/team": "red", "example.com/tier": "1", "example.com/other": "x"},
    "blue": {"example.com/team": "blue"},
    "bare": {},
}
# The account, the containers' images, the pull policy and the secret; then the runs and who pulled.
STEPS = [
    ("red", ["token/a", "token/a"], "IfNotPresent", "", 1, ["token"]),
    ("red", ["token/a"], "IfNotPresent", "", 1, []),
    ("red", ["account/a"], "Always", "", 1, ["account"]),
    ("red", ["account/a"], "Always", "", 0, ["account"]),
    ("blue", ["account/a"], "IfNotPresent", "", 1, ["account"]),
    ("bare", ["node/a", "node/b", "uncached/a", "uncached/a"], "IfNotPresent", "", 3, ["node", "node", "uncached"]),
    ("bare", ["account/a"], "IfNotPresent", "first", 0, ["person"]),
    ("bare", ["account/a"], "Never", "copy", 0, []),
    ("red", ["echo/a", "echo/a"], "IfNotPresent", "first", 2, ["person"]),
    ("bare", ["account/a"], "Never", "", 0, []),
]


def write_providers(directory):
    (bin_dir := directory / "bin").mkdir(parents=True)
    (runs := directory / "runs").touch()
    for name in PROVIDERS:
        (bin_dir / name).write_text(PROVIDER)
        (bin_dir / name).chmod(0o755)
    env = [{"name": "RUNS", "value": str(runs)}, {"name": "REGISTRY_PASSWORD", "value": PASSWORD}]
    shared = {"env": env, "defaultCacheDuration": "10m"}
    entries = (
        provider(name=name, matchImages=[f"{HOST}/{name}/"], **shared | more) for name, more in PROVIDERS.items()
    )
    (path := directory / "providers.yaml").write_text(config(*entries))
    return path, bin_dir, runs


def create(kind, name, annotations=None, **fields):
    body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}, **fields}
    return json.loads(kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(body)))


def outcome(name):
    """`Running`, or why a container cannot start; nothing until one of them is known."""
    status = get("pod", name)["status"]
    reasons = (each["state"].get("waiting", {}).get("reason", "") for each in status.get("containerStatuses", []))
    return "Running" if status["phase"] == "Running" else next((each for each in reasons if "Image" in each), "")


def comparable(records):
    """The text of each record, but for the image's id and the time."""
    return sorted(
        re.sub(r'"(imageRef|lastUpdatedTime)":"[^"]*"', r"\1", each.read_text()) for each in records.glob("pulled/*")
    )


def test_the_kubelet_runs_a_provider_and_pulls_as_we_say_it_would(tmp_path):
    *theirs, their_runs = write_providers(tmp_path / "theirs")
    *ours, our_runs = write_providers(tmp_path / "ours")
    subprocess.run(
        ["restart-kubelet", "--feature-gates=KubeletEnsureSecretPulledImages=true", *flags(*theirs)], check=True
    )
    policy = ImagePolicy(
        [Provider(each, ours[1]) for each in read_config(*ours).providers], Records(tmp_path / "records")
    )
    uids = {name: create("ServiceAccount", name, each)["metadata"]["uid"] for name, each in ACCOUNTS.items()}
    login = json.dumps({"auths": {f"http://{HOST}/v2/": {"username": "person", "password": PASSWORD, "email": "a@b"}}})
    content = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login}}
    secrets = {name: PullSecret.from_object(create("Secret", name, **content)) for name in ("first", "copy")}

    with registry(5000, PASSWORD) as server:
        for index, (account, paths, pull_policy, secret, runs, users) in enumerate(STEPS):
            name, images = f"pull-{index}", [f"{HOST}/{each}:1" for each in paths]
            spec = {
                "nodeName": "node-1",
                "hostNetwork": True,
                "serviceAccountName": account,
                "automountServiceAccountToken": False,
                "imagePullSecrets": [{"name": secret}] if secret else [],
                "containers": [
                    {"name": f"c{n}", "image": each, "imagePullPolicy": pull_policy} for n, each in enumerate(images)
                ],
            }
            uid = create("Pod", name, spec=spec)["metadata"]["uid"]
            identity = ServiceAccount(account, uids[account], ACCOUNTS[account])
            pod = Pod("default", name, uid, identity, (secrets[secret],) if secret else ())
            decisions = [asyncio.run(policy.decide(pod, each, pull_policy)) for each in images]

            assert wait_for(name, lambda name=name: outcome(name)) == (decisions[0].error or "Running")
            assert their_runs.read_text() == our_runs.read_text(), name
            assert sum(each.execs for each in decisions) == runs, name
            sources = [each.credentials[0] for each in decisions if each.pulls]
            assert server.pulls == users == [each.name if each.kind == "provider" else "person" for each in sources]
            server.pulls.clear()

    assert decisions[0].error == "ErrImageNeverPull"
    assert comparable(ROOT / "image_manager") == comparable(tmp_path / "records")
    report = list_records(ROOT)
    assert report["corrupt"] == report["pulling"] == []
    access = {
        each["name"].removeprefix(f"{HOST}/"): each["nodePodsAccessible"]
        or [use["name"] for use in each["secrets"] + each["serviceAccounts"]]
        for each in report["images"]
    }
    assert access == {
        "account/a": ["copy", "first", "blue", "red"],
        "echo/a": ["first"],
        "token/a": ["red"],
        **dict.fromkeys(("node/a", "node/b", "uncached/a"), True),
    }
