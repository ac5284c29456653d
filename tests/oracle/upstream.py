"""Puts a pod's question to the Go program in tools/oracle."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

BUILDS = Path(__file__).parents[2] / "build" / "oracle"
# Where pools come in the order of a Go map, so many tries show our order but for one time in a million.
TRIES = 100
# Upstream has three allocators, and takes the simplest that knows every gate that is on.
_ALPHA_GATES = (
    "DRAListTypeAttributes",
    "DRADerivedAttributes",
    "DRADeviceCompatibilityGroups",
    "DRAOptionalNodeOperations",
)
_BETA_GATES = ("DRAConsumableCapacity", "DRADeviceBindingConditions")


class Question(NamedTuple):
    """One pod's claims, and the cluster as it is when the pod has its turn."""

    release: str
    gates: dict[str, bool]
    manifests: list[dict]
    """As the API server has stored them. The claims that are not allocated are the pod's, in its order."""

    def of_kind(self, kind):
        return [each for each in self.manifests if each["kind"] == kind]

    @property
    def knows_alpha(self):
        return any(map(self.gates.get, _ALPHA_GATES))

    @property
    def knows_capacity(self):
        return any(map(self.gates.get, (*_ALPHA_GATES, *_BETA_GATES)))

    @property
    def sorts_pools(self):
        return self.release != "1.35" and self.knows_capacity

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
            "tries": 1 if once or question.sorts_pools else TRIES,
        }
        print(json.dumps(problem), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"the oracle ended with status {self._process.wait()}")
        return json.loads(line)
