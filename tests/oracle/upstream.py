"""Puts a pod's question to the Go program in tools/oracle."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

BUILDS = Path(__file__).parents[2] / "build" / "oracle"
# 1.35 takes pools in the order of a Go map. So many tries show the order that we use, but for one time in a million.
TRIES = {"1.35": 100}


class Question(NamedTuple):
    """One pod's claims, and the cluster as it is when the pod has its turn."""

    release: str
    gates: dict[str, bool]
    manifests: list[dict]
    """As the API server has stored them. The claims that are not allocated are the pod's, in its order."""

    def of_kind(self, kind):
        return [each for each in self.manifests if each["kind"] == kind]

    @property
    def claims(self):
        return [each for each in self.of_kind("ResourceClaim") if "status" not in each]

    @property
    def allocated(self):
        return [each for each in self.of_kind("ResourceClaim") if "status" in each]

    @property
    def slices(self):
        def order(each):
            return each["spec"]["driver"], each["spec"]["pool"]["name"], each["metadata"]["name"]

        return sorted(self.of_kind("ResourceSlice"), key=order)


class Oracle:
    """The running program of one release. It is a context manager."""

    def __init__(self, release):
        command = [BUILDS / release / "oracle"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.__exit__(*error)

    def ask(self, question, once=False):
        """By node, the outcomes that the library gave: each has a verdict, and a message or allocations."""
        problem = {
            "gates": question.gates,
            "nodes": question.of_kind("Node"),
            "classes": question.of_kind("DeviceClass"),
            "slices": question.slices,
            "rules": question.of_kind("DeviceTaintRule"),
            "allocated": question.allocated,
            "claims": question.claims,
            "tries": 1 if once else TRIES.get(question.release, 1),
        }
        print(json.dumps(problem), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"the oracle ended with status {self._process.wait()}")
        return json.loads(line)
