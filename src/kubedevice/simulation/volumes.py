"""Does for volumes what comes before scheduling: makes a pod's claims, gives them the default class, and binds them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import Object, ObjectMeta, OwnerReference
from kubedevice.model.names import stable_uid
from kubedevice.model.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    PhaseStatus,
    StorageClass,
    bound,
    is_kept_for,
    mismatch,
)
from kubedevice.model.volumes import ClaimSource, PersistentVolumeClaimTemplate, Volume
from kubedevice.model.workloads import StatefulSet
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.scheduling.volumes import VolumeIndex


class PodVolumeClaims(Object, frozen=True):
    """The claims that the controller of a custom workload creates for the pod of this name, by their names."""

    templates: Mapping[str, PersistentVolumeClaimTemplate] = {}


def with_claimed_volumes(spec: PodSpec, templates: Mapping[str, PersistentVolumeClaimTemplate]) -> PodSpec:
    own = {
        x.metadata.name: Volume(name=x.metadata.name, persistent_volume_claim=ClaimSource(name))
        for name, x in templates.items()
    }
    return replace(spec, volumes=(*own.values(), *(each for each in spec.volumes if each.name not in own)))


class VolumeControllers:
    """Stands in for the controllers of persistent volumes, of ephemeral volumes and of a StatefulSet's claims."""

    def __init__(self, snapshot: Snapshot) -> None:
        """Binds the input's claims, as far as they do not wait for a pod or a provisioner."""
        self._snapshot, self._listers = snapshot, snapshot.listers
        for claim in sorted(self._listers.list(PersistentVolumeClaim), key=lambda each: not each.spec.volume_name):
            self._sync(claim)

    @cached_property
    def _default_class(self) -> str | None:
        """The newest of those that are marked. One that is not stored yet is the newest."""
        marked = sorted((each for each in self._listers.list(StorageClass) if each.is_default), key=lambda x: x.name)
        newest = max(marked, key=lambda each: each.metadata.creation_timestamp or "~", default=None)
        return newest.name if newest else None

    def make_claims(self, pod: Pod) -> None:
        """Stores the claims that would be made for a new pod. Those of a stored pod are for the input to show."""
        if pod.spec.volumes and not pod.metadata.resource_version:
            for claim in (*self._ephemeral_claims(pod), *self._stateful_claims(pod)):
                self._snapshot.update(claim)
                self._sync(claim)

    def _ephemeral_claims(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        for volume in pod.spec.volumes:
            if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
                name = volume.claim_name(pod.name)
                existing = self._listers.get(PersistentVolumeClaim, name, pod.namespace)
                # The claim of an earlier pod of that name goes with it.
                owner = existing.controller if existing else None
                is_left_over = owner and (owner.kind, owner.name) == ("Pod", pod.name) and owner.uid != pod.metadata.uid
                if not existing or is_left_over:
                    yield ephemeral_claim(template, name, pod)

    def _stateful_claims(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        if of_job := self._listers.get(PodVolumeClaims, pod.name, pod.namespace):
            for claim, template in of_job.templates.items():
                if not self._listers.get(PersistentVolumeClaim, claim, pod.namespace):
                    yield _from_template(template, claim, pod)
            return
        owner = pod.controller
        workload = self._listers.get(StatefulSet, owner.name, pod.namespace) if owner else None
        if not (owner and workload and owner.kind == "StatefulSet"):
            return
        if workload.metadata.resource_version and not self._listers.has_all(PersistentVolumeClaim):
            return  # it may have the claims already, bound to who knows what
        names = {each.name: each.claim_name(pod.name) for each in pod.spec.volumes}
        for template in workload.spec.volume_claim_templates:
            name = names.get(template.metadata.name)
            if name and not self._listers.get(PersistentVolumeClaim, name, pod.namespace):
                yield _from_template(template, name, pod)

    def _sync(self, claim: PersistentVolumeClaim) -> None:
        # Admission gives any new claim the default class. Later, only one that names no volume gets it.
        is_settled = claim.spec.volume_name and claim.metadata.resource_version
        if claim.class_name is None and self._default_class and not is_settled:
            claim = replace(claim, spec=replace(claim.spec, storage_class_name=self._default_class))
            self._snapshot.update(claim)
        volume = self._named_volume(claim) if claim.spec.volume_name else self._best_match(claim)
        for each in bound(volume, claim) if volume else ():
            self._snapshot.update(each)

    def _named_volume(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that the claim names, if they are yet to be bound and can be."""
        if not (volume := self._listers.get(PersistentVolume, claim.spec.volume_name)):
            return None
        if is_kept_for(volume, claim):
            return None if claim.is_bound else volume
        if volume.spec.claim_ref:
            if claim.is_bound:
                self._snapshot.update(replace(claim, status=PhaseStatus("Lost")))
            return None
        return volume if claim.is_bound or not mismatch(volume, claim) else None

    def _best_match(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """A volume that is kept for the claim, or else the smallest of those with the fewest access modes."""
        index = self._snapshot.shared(VolumeIndex)
        if (kept := index.kept_for(claim)) or index.waits_for_consumer(claim):
            return kept
        best = None
        for name, _ in index.available(claim):
            volume = index.volume(name)
            if not best or len(volume.spec.access_modes) < len(best.spec.access_modes):
                best = volume
            if len(best.spec.access_modes) == len(claim.spec.access_modes):
                break
        return best


def ephemeral_claim(template: PersistentVolumeClaimTemplate, name: str, pod: Pod) -> PersistentVolumeClaim:
    """The new claim for one of the pod's ephemeral volumes."""
    return _from_template(template, name, pod, (OwnerReference("v1", "Pod", pod.name, pod.metadata.uid, True, True),))


def _from_template(
    template: PersistentVolumeClaimTemplate, name: str, pod: Pod, owners: tuple[OwnerReference, ...] = ()
) -> PersistentVolumeClaim:
    uid, annotations = stable_uid("PersistentVolumeClaim", pod.metadata.uid, name), template.metadata.annotations
    metadata = ObjectMeta(name, namespace=pod.namespace, uid=uid, annotations=annotations, owner_references=owners)
    return PersistentVolumeClaim(metadata, template.spec)
