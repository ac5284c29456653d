"""What the controllers are told."""

from dataclasses import dataclass

from kubedevice.model.configuration import Configuration
from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER, Gate


@dataclass(frozen=True, slots=True)
class Settings:
    configuration: Configuration
    budget: int
    as_planned: bool
    binding_timeout: float
    expected_pods: frozenset[tuple[str, str]]

    def has(self, *gates: Gate) -> bool:
        return all(self.configuration.is_on(gate.name) for gate in gates)

    @property
    def has_classic_dra(self) -> bool:
        return self.configuration.release.has_v1alpha2 or self.has(CONTROL_PLANE_CONTROLLER)

    @property
    def workers(self) -> int:
        """How many objects a controller writes at once. With one, names and order repeat from run to run."""
        return 1 if self.as_planned else 8
