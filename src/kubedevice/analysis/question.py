"""What `plan` and `why` are asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.manifests.files import InputFile
from kubedevice.model.releases import Release
from kubedevice.scheduling.profile import Profile
from kubedevice.simulation.what_if import WhatIf


@dataclass(frozen=True)
class Question:
    """What `plan` or `why` is asked, apart from the objects."""

    release: Release
    budget: int = DEFAULT_BUDGET
    explain: bool = False
    pod: str = ""
    """The only one to report, as `name` or `namespace/name`."""
    headroom: bool = False
    what_if: WhatIf = field(default_factory=WhatIf)
    profiles: Mapping[str, Profile] | None = None
    """By scheduler name, from `--scheduler-config`."""
    warnings: tuple[str, ...] = ()
    """About that file."""

    def configured(self, scheduler_config: InputFile) -> "Question":
        """The same question for a scheduler with that KubeSchedulerConfiguration. Raises InputError."""
        from kubedevice.analysis.scheduler_config import parse_scheduler_config

        profiles, warnings = parse_scheduler_config(scheduler_config, self.release)
        return replace(self, profiles=profiles, warnings=warnings)
