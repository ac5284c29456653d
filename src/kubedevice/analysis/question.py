"""What `plan` and `why` are asked."""

from dataclasses import dataclass, field
from typing import Literal

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.manifests.files import InputFile
from kubedevice.model.releases import Release
from kubedevice.simulation.what_if import WhatIf

Policy = Literal["default", "pack"]
"""How nodes and devices are chosen: as kube-scheduler does, or so as to strand the least."""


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
