"""What `plan` and `why` are asked."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.manifests.files import InputFile
from kubedevice.model import names
from kubedevice.model.problems import InputError, quoted
from kubedevice.model.releases import Release
from kubedevice.simulation.what_if import WhatIf

Policy = Literal["default", "pack"]
"""How nodes and devices are chosen: as kube-scheduler does, or so as to strand the least."""


def kubectl_for(kubeconfig: object, context: str | None) -> tuple[str, ...]:
    """The start of a command for the cluster that was read, which need not be the current context's."""
    flags = {"kubeconfig": kubeconfig, "context": context}
    return "kubectl", *(f"--{name}={value}" for name, value in flags.items() if value)


@dataclass(frozen=True)
class Question:
    """What `plan` or `why` is asked, apart from the objects."""

    release: Release | None = None
    """Without one, the input says which it is."""
    budget: int = DEFAULT_BUDGET
    explain: bool = False
    pod: str = ""
    """The only one to report, as `name` or `namespace/name`."""
    headroom: bool = False
    what_if: WhatIf = field(default_factory=WhatIf)
    feature_gates: str = ""
    """As `--feature-gates` takes them."""
    scheduler_config: InputFile | None = None
    """A KubeSchedulerConfiguration."""
    gang: bool = False
    """Whether each new workload is placed whole or not at all."""
    within: str | None = None
    """A node label, inside one value of which each new workload is placed whole."""
    policy: Policy = "default"
    nodes_needed: str | None = None
    """The node whose copies are to be counted."""
    make_room: bool = False
    force: bool = False
    """Whether a drain evicts the pods with no controller, which somebody then creates again."""
    delete_emptydir_data: bool = False
    kubectl: tuple[str, ...] = ("kubectl",)
    """How a command that we print begins."""
    only_pending: bool = False
    """Whether to leave out the pods that have started, unless they are preempted."""

    def check(self) -> None:
        """Raises InputError for a bad value, or for options that do not go together."""
        if type(self.budget) is not int or self.budget < 1:
            raise InputError("the budget must be a whole number, at least 1")
        if self.within is not None and (type(self.within) is not str or names.label_key(self.within)):
            raise InputError(f"--within takes the key of one node label, and {quoted(str(self.within))} is none")
        if self.policy not in get_args(Policy):
            raise InputError(f"the policy must be default or pack, not {quoted(str(self.policy))}")
        if self.nodes_needed is not None and type(self.nodes_needed) is not str:
            raise InputError("--nodes-needed takes the name of one node")
        if self.nodes_needed is not None and self.make_room:
            raise InputError("--nodes-needed and --make-room are two ways to make pods fit: ask for one at a time")
        if self.make_room and (self.what_if.changes_nodes or self.policy != "default"):
            others = "--without, --add-nodes or --policy pack"
            raise InputError(f"--make-room prints steps for the cluster as it is, so it does not go with {others}")
        if self.make_room and self.headroom:
            raise InputError("--make-room does not go with --headroom: make the moves, and then ask for the headroom")
        if (self.force or self.delete_emptydir_data) and not self.what_if.without:
            raise InputError("--force and --delete-emptydir-data are for a drain: name its nodes with --without")
        self.what_if.check()
