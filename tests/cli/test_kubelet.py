import base64
import json
import os
import sys

import pytest

from tests.support.command import EXAMPLES
from tests.support.manifests import manifest, node

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
VERIFYING = f"{HEADER}featureGates: {{KubeletEnsureSecretPulledImages: true}}\n"
PROVIDERS = (
    *("--image-credential-provider-config", EXAMPLES / "team-login.yaml"),
    *("--image-credential-provider-bin-dir", EXAMPLES),
)
PRIVATE = "private.example.com/model:1"


def pod(name, image=PRIVATE, policy=None, **spec):
    return manifest(
        "Pod", name, spec={"containers": [{"name": "c", "image": image, "imagePullPolicy": policy}], **spec}
    )


def secret(name, text):
    data = {".dockerconfigjson": base64.b64encode(text.encode()).decode()}
    return manifest("Secret", name, apiVersion="v1", type="kubernetes.io/dockerconfigjson", data=data)


LOGIN = secret("login", json.dumps({"auths": {"private.example.com": {"username": "u", "password": "hunter2"}}}))


def pulls(shell, *arguments):
    return {name: each["containers"][0]["imagePull"] for name, each in shell.pods("run", *arguments).items()}


def test_pods_take_turns_at_a_nodes_images(shell):
    shell.environment["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    first = node("node-1")
    first["status"]["images"] = [{"names": ["<none>:<none>", "docker.io/library/base:1"]}]
    file = shell.manifests(
        *(first, node("node-2"), LOGIN),
        manifest("ServiceAccount", "team", apiVersion="v1", imagePullSecrets=[{"name": "login"}]),
        pod("owner", nodeName="node-1", imagePullSecrets=[{"name": "login"}]),
        pod("colleague", nodeName="node-1", serviceAccountName="team", imagePullSecrets=None),
        pod("sneak", policy="Never", nodeName="node-1"),
        pod("stranger", nodeName="node-1"),
        pod("elsewhere", nodeName="node-2", serviceAccountName="team"),
        pod("provided", "registry.example.com/app", nodeName="node-1"),
        pod("preloaded", "base:1", nodeName="node-1"),
    )
    flags = "-f", file, "--kubelet-config", shell.write("k.yaml", VERIFYING), *PROVIDERS
    found = pulls(shell, *flags)
    assert {name: (each["pulls"], [one["name"] for one in each["credentials"]]) for name, each in found.items()} == {
        "owner": (True, ["default/login"]),
        "colleague": (False, []),
        "sneak": (False, []),
        "stranger": (True, []),
        "elsewhere": (True, ["default/login"]),
        "provided": (True, ["team-login.py"]),
        "preloaded": (False, []),
    }
    assert found["sneak"]["error"] == "ErrImageNeverPull"
    done = shell("run", *flags)
    assert "image  would be pulled with the secret default/login: it is not present" in done.stdout
    assert "default/sneak: error" in done.stdout
    everything = done.stdout + done.stderr + json.dumps(found)
    assert not [each for each in ("hunter2", "open-sesame", LOGIN["data"][".dockerconfigjson"]) if each in everything]
    assert shell.left_behind() == []


def test_without_the_gate_any_pod_may_use_what_is_present(shell):
    file = shell.manifests(LOGIN, pod("owner", imagePullSecrets=[{"name": "login"}]), pod("stranger"))
    assert [each["pulls"] for each in pulls(shell, "-f", file, *PROVIDERS).values()] == [True, False]


@pytest.mark.parametrize(
    ("objects", "flags", "message"),
    [
        ([secret("bad", "{hunter2"), pod("a")], PROVIDERS, "input.json:5: the secret bad: .dockerconfigjson is not"),
        ([pod("a", policy="always")], PROVIDERS, 'imagePullPolicy: Unsupported value: "always"'),
        ([pod("a")], PROVIDERS[:2], "go together"),
        ([pod("a")], ("--kubelet-config", "absent.yaml"), "absent.yaml: cannot read"),
    ],
)
def test_bad_input(shell, objects, flags, message):
    done = shell("run", "-f", shell.manifests(*objects), *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "hunter2" not in done.stderr


def test_with_dra_off_a_pod_starts_without_its_devices(shell):
    config = shell.write("k.yaml", f"{HEADER}featureGates: {{DynamicResourceAllocation: false}}")
    flags = "--driver", EXAMPLES / "dice.py", "-f", EXAMPLES / "dice-pod.yaml", "--kubelet-config", config
    (container,) = shell.pods("run", *flags)["gambler"]["containers"]
    assert (container["env"], container["cdiDevices"]) == ({}, [])
    assert "imagePull" not in container


@pytest.mark.parametrize(
    ("in_file", "flags", "shown"),
    [("true", (), True), ("false", ("--feature-gates", "ResourceHealthStatus=true"), False)],
)
def test_the_health_gate_applies_to_a_cluster(shell, in_file, flags, shown):
    config = shell.write("k.yaml", f"{HEADER}featureGates: {{ResourceHealthStatus: {in_file}}}")
    script = """
        import asyncio
        from kubedevice.cel import check_selector
        from kubedevice.kube import connect
        from kubedevice.model.core import Pod
        from kubedevice.manifests.files import read_files
        from kubedevice.manifests.loader import read_manifests

        async def main():
            async with connect(None) as client, asyncio.timeout(60):
                for each in read_manifests(read_files([{file!r}]), check_selector).items:
                    await client.create(each.object)
                while (pod := await client.get(Pod, "gambler", "default")).status.phase != "Running":
                    await asyncio.sleep(0.02)
                print(bool(pod.status.container_statuses[0].allocated_resources_status))

        asyncio.run(main())
    """
    command = sys.executable, shell.write("ask.py", script.format(file=str(EXAMPLES / "dice-pod.yaml")))
    done = shell("cluster", "--driver", EXAMPLES / "dice.py", "--kubelet-config", config, *flags, "--", *command)
    assert done.stdout == f"{shown}\n", done.stderr
