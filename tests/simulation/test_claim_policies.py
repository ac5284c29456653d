"""What `plan` and `run` make of input that has the printed policy for a driver's configs."""

from copy import deepcopy
from dataclasses import dataclass

import pytest

from kubedevice.deploy.config_policy import config_policy_objects
from tests.support.command import EXAMPLES, call
from tests.support.manifests import as_json, claim, device_class, gpus, node, pod, resource_slice, template, wish


@dataclass
class Port:
    mtu: int = 1500


POLICY, BINDING = config_policy_objects("nic.example.com", Port, {}, pytest.fail)
STORED = {"resourceVersion": "1"}


def config(mtu, driver="nic.example.com"):
    return [{"opaque": {"driver": driver, "parameters": {"mtu": mtu}}}]


def edited(obj, **spec):
    return deepcopy(obj) | {"spec": obj["spec"] | spec}


def using(mtu, **more):
    return [claim("c", wish(), config=config(mtu), **more), pod("p", ["c"])]


def webhook(kind):
    hook = {"name": "a.example.com", "rules": POLICY["spec"]["matchConstraints"]["resourceRules"]}
    return {"apiVersion": POLICY["apiVersion"], "kind": kind, "metadata": {"name": "hook"}, "webhooks": [hook]}


BOTH = [POLICY, BINDING]
OF_LABELLED = {"namespaceSelector": {"matchLabels": {"checked": "true"}}}
CASES = {
    "a good config": ([*BOTH, *using(9000)], "fits"),
    "no claim": ([*BOTH, pod("p")], "fits"),
    "a bad claim": ([*BOTH, *using("jumbo")], "does-not-fit"),
    "a stored one": ([*BOTH, *using("jumbo", meta=STORED)], "fits"),
    "another driver's": ([*BOTH, claim("c", wish(), config=config("a", "b.example.com")), pod("p", ["c"])], "fits"),
    "a bad template": ([*BOTH, template("t", wish(), config=config("a")), pod("p", templates=["t"])], "does-not-fit"),
    "a stored one, whose claim is new": (
        [
            *BOTH,
            template("t", wish(), config=config("a")) | {"metadata": {"name": "t"} | STORED},
            pod("p", templates=["t"]),
        ],
        "does-not-fit",
    ),
    "a bad class": ([*BOTH, device_class(config=config("a")), *using(9000)], "does-not-fit"),
    "one that no claim names": ([*BOTH, device_class("other", config=config("a")), *using(9000)], "fits"),
    "a bad edit of a class": (
        [*BOTH, device_class() | {"metadata": {"name": "gpu"} | STORED}, device_class(config=config("a")), *using(1)],
        "undecided",
    ),
    "no binding": ([POLICY, *using("jumbo")], "fits"),
    "a binding that only warns": ([POLICY, edited(BINDING, validationActions=["Warn"]), *using("jumbo")], "fits"),
    "a namespace of unknown labels": ([POLICY, edited(BINDING, matchResources=OF_LABELLED), *using("a")], "undecided"),
    "a policy that reads more": (
        [edited(POLICY, validations=[{"expression": "object.metadata.name != 'c'"}]), BINDING, *using(1)],
        "undecided",
    ),
    "one with conditions": (
        [edited(POLICY, matchConditions=[{"name": "a", "expression": "false"}]), BINDING, *using("a")],
        "undecided",
    ),
    "a webhook for claims": ([webhook("ValidatingWebhookConfiguration"), *using(1)], "undecided"),
    "one that may mend the config": ([*BOTH, webhook("MutatingWebhookConfiguration"), *using("a")], "undecided"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict(capsys, tmp_path, name):
    objects, verdict = CASES[name]
    (file := tmp_path / "in.json").write_text(as_json([node(), device_class(), resource_slice(gpus(1)), *objects]))
    done = call(capsys, "why", "p", "-f", file, "-o", "json")
    assert f'"verdict": "{verdict}"' in done.stdout, done
    assert ('"admission-policy"' in done.stdout) == (verdict == "does-not-fit")


@pytest.mark.parametrize(("mtu", "status"), [("9000", 0), ("70000", 1)])
def test_run_agrees(shell, capsys, mtu, status):
    printed = call(capsys, "manifests", "--driver", EXAMPLES / "nic.py").stdout.split("---\n")
    policy = [each for each in printed if "kind: ValidatingAdmissionPolicy" in each]
    text = "---\n".join([*policy, (EXAMPLES / "nic-pods.yaml").read_text().replace("mtu: 9000", f"mtu: {mtu}")])
    driver = ("--driver", EXAMPLES / "nic.py", "--driver-option", f"root={shell.directory / 'ports'}")
    done = shell("run", *driver, "-f", "-", "--release=1.36", stdin=text)
    assert (done.returncode, "denies it: invalid PortConfig" in done.stdout) == (status, bool(status)), done
