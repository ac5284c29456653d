"""How a group of pods asks to be scheduled. A PodGroup has these fields, and so has a Job's `spec.scheduling`."""

from collections.abc import Iterator

from kubedevice.model.core import PodClaim
from kubedevice.model.meta import Json, PartialStruct, StrictStruct
from kubedevice.model.problems import FieldPath, Problem, invalid, required, too_many

_MOST_CLAIMS = 4


class Basic(StrictStruct, frozen=True):
    """The policy by which each pod is placed for itself."""


class GangPolicy(StrictStruct, frozen=True):
    """A PodGroup has the first count, and a CompositePodGroup the second."""

    min_count: int | None = None
    min_group_count: int | None = None


class SchedulingPolicy(StrictStruct, frozen=True):
    basic: Basic | None = None
    gang: GangPolicy | None = None

    def problems(self, path: FieldPath, count: str = "minCount", default: int | None = None) -> Iterator[Problem]:
        if (self.basic is None) == (self.gang is None):
            yield invalid(path, "", "must specify exactly one of: `basic`, `gang`")
        if self.gang:
            least = self.gang.min_count if count == "minCount" else self.gang.min_group_count
            if least is None and default is None:
                yield required((*path, "gang", count))
            elif least is not None and least < 1:
                yield invalid((*path, "gang", count), least, "must be greater than or equal to 1")
            elif least is not None and default is not None and least > default:
                yield invalid((*path, "gang", count), least, f"must not be greater than the parallelism, {default}")


class TopologyKey(StrictStruct, frozen=True):
    key: str = ""


class SchedulingConstraints(StrictStruct, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class GroupScheduling(PartialStruct, frozen=True):
    """The fields that a Job's `spec.scheduling` and a PodGroup's spec have in common."""

    scheduling_policy: SchedulingPolicy | None = None
    scheduling_constraints: SchedulingConstraints | None = None
    resource_claims: tuple[PodClaim, ...] = ()
    disruption_mode: Json | None = None

    @property
    def gang(self) -> GangPolicy | None:
        return self.scheduling_policy.gang if self.scheduling_policy else None

    @property
    def level(self) -> str:
        """The node label inside one value of which all its pods must be, or nothing."""
        constraints = self.scheduling_constraints
        return constraints.topology[0].key if constraints and constraints.topology else ""

    def problems(self, path: FieldPath, count: str = "minCount", parallelism: int | None = None) -> Iterator[Problem]:
        """A Job gives its `parallelism`, and may then leave its policy or its count out."""
        if self.scheduling_policy:
            yield from self.scheduling_policy.problems((*path, "schedulingPolicy"), count, parallelism)
        elif parallelism is None:
            yield required((*path, "schedulingPolicy"))
        topology = self.scheduling_constraints.topology if self.scheduling_constraints else ()
        if len(topology) > 1:
            yield too_many((*path, "schedulingConstraints", "topology"), len(topology), 1)
        if topology and not self.level:
            yield required((*path, "schedulingConstraints", "topology", 0, "key"))
        if len(self.resource_claims) > _MOST_CLAIMS:
            yield too_many((*path, "resourceClaims"), len(self.resource_claims), _MOST_CLAIMS)
        for index, each in enumerate(self.resource_claims):
            if bool(each.resource_claim_name) == bool(each.resource_claim_template_name):
                detail = "must specify exactly one of: `resourceClaimName`, `resourceClaimTemplateName`"
                yield invalid((*path, "resourceClaims", index), each.name, detail)
