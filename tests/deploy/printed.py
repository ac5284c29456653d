"""What `kubedevice manifests` prints, taken apart."""

import json
from pathlib import Path

import yaml
from click.testing import CliRunner

from kubedevice.cli import manifests
from kubedevice.model.problems import InputError

ORIGINAL = Path(__file__).with_name("plugin-daemonset.yaml")


class Printed:
    def __init__(self, *arguments, stdin=None):
        result = CliRunner().invoke(manifests, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        if result.exit_code:
            raise InputError(result.stderr)
        self.text, self.warnings = result.stdout, result.stderr
        self.objects = list(yaml.safe_load_all(result.stdout))
        self.kinds = [each["kind"] for each in self.objects]
        self.spec = self.one("DaemonSet")["spec"]
        self.pod = self.spec["template"]["spec"]
        self.container = self.pod["containers"][0]
        self.host_paths = [each["hostPath"]["path"] for each in self.pod["volumes"] if "hostPath" in each]

    def one(self, kind):
        return next(each for each in self.objects if each["kind"] == kind)

    def verbs(self):
        return {each["resources"][0]: each["verbs"] for each in self.one("ClusterRole")["rules"]}

    def mounts(self):
        """By path in the container: the mount's fields, with those of its volume's hostPath."""
        sources = {each["name"]: each.get("hostPath", {}) for each in self.pod["volumes"]}
        return {
            each["mountPath"]: sources[each["name"]] | {k: v for k, v in each.items() if k not in ("name", "mountPath")}
            for each in self.container["volumeMounts"]
        }


def original(pod=(), **container):
    daemon_set = yaml.safe_load(ORIGINAL.read_text())
    daemon_set["spec"]["template"]["spec"].update(pod)
    daemon_set["spec"]["template"]["spec"]["containers"][0].update(container)
    return daemon_set


def convert(*objects, flags=()):
    return Printed(
        "--from=-", "--image=ours", *flags, stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )
