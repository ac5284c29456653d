"""What a cluster of 1.30 or 1.31 holds: the dump's own objects, where the scenario has their translations."""

from dataclasses import replace

from msgspec import structs

from kubedevice.manifests.findings import describe
from kubedevice.manifests.loader import Manifest
from kubedevice.model.codec import encode
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.translation import legacy_claim
from kubedevice.model.legacy.v1alpha2 import PodSchedulingContext
from kubedevice.model.meta import Json, LegacyObject
from kubedevice.model.problems import InputError, invalid
from kubedevice.model.releases import Release
from kubedevice.simulation.scenario import Scenario


def split_off_legacy(scenario: Scenario, given: list[Manifest], release: Release) -> tuple[Scenario, list[Json]]:
    """Takes the legacy API's objects out of the scenario.

    Raises InputError for an object of an API that the release lacks, since nothing converts between the two.
    """
    for each in (each for each in given if each.api_version.startswith(RESOURCE_GROUP)):
        is_in_both = isinstance(each.object, PodSchedulingContext)
        if not is_in_both and isinstance(each.object, LegacyObject) != release.has_v1alpha2:
            problem = invalid(("apiVersion",), each.api_version, f"Kubernetes {release} does not have it")
            raise InputError(describe([each.finding(problem)])[0])
    objects = [each.object for each in given if isinstance(each.object, LegacyObject)]
    if not release.has_v1alpha2:
        return scenario, [encode(each) for each in objects]
    stored = {each.key: each.status for each in objects if isinstance(each, v1alpha2.ResourceClaim)}
    objects = [_renamed(each) for each in objects if not isinstance(each, v1alpha2.ResourceClaim)]
    objects += (legacy_claim(claim, stored[key]) for key, claim in scenario.claims.items())
    return replace(scenario, slices=[], classes=[], templates={}, claims={}), [encode(each) for each in objects]


def _renamed(obj: LegacyObject) -> LegacyObject:
    return v1alpha2.ResourceSlice(*structs.astuple(obj)) if isinstance(obj, v1alpha2.NodeResourceSlice) else obj
