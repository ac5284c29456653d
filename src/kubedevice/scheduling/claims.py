"""The claims of a pod: finding them, and making those that come from templates or extended resources."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from kubedevice.model.claims import (
    POD_CLAIM_ANNOTATION,
    ClaimSpec,
    Consumer,
    ResourceClaim,
    ResourceClaimTemplate,
)
from kubedevice.model.core import Pod, PodClaim
from kubedevice.model.meta import TRANSLATED, NamespacedName, ObjectMeta, OwnerReference
from kubedevice.model.names import generated_name
from kubedevice.model.problems import did_you_mean

EXTENDED_RESOURCES = "extended-resources"
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
_LONGEST_PREFIX = 57

Claims = Mapping[NamespacedName, ResourceClaim]
Templates = Mapping[NamespacedName, ResourceClaimTemplate]


class MissingClaim(LookupError):
    """A pod names a ResourceClaim or a template that does not exist."""


def consumer(pod: Pod) -> Consumer:
    return Consumer(resource="pods", name=pod.metadata.name, uid=pod.metadata.uid)


def is_free_for(pod: Pod, claim: ResourceClaim) -> bool:
    """Whether no other pod has reserved the claim."""
    return all(each.uid == pod.metadata.uid for each in claim.status.reserved_for)


def owns(pod: Pod, claim: ResourceClaim) -> bool:
    return any(owner.controller and owner.uid == pod.metadata.uid for owner in claim.metadata.owner_references)


def outlives_consumers(claim: ResourceClaim) -> bool:
    """Whether it stays allocated when its last pod has gone, as an `Immediate` claim of 1.30 does."""
    if TRANSLATED not in claim.metadata.annotations:
        return False
    from kubedevice.model.legacy.translation import is_immediate

    return is_immediate(claim.metadata)


def existing_claims(pod: Pod, claims: Claims, templates: Templates) -> dict[str, ResourceClaim | None]:
    """The pod's claims by its name for each. None stands for one still to be made. Raises MissingClaim."""
    found: dict[str, ResourceClaim | None] = {}
    for entry in pod.spec.resource_claims:
        if name := entry.resource_claim_name:
            if (pod.namespace, name) not in claims:
                raise MissingClaim(_missing("ResourceClaim", pod.namespace, name, claims))
            found[entry.name] = claims[pod.namespace, name]
        elif pod.claim_name(entry) != "":
            found[entry.name] = generated_claim(pod, entry, claims, templates)
    extended = pod.status.extended_resource_claim_status if pod.spec.node_name else None
    if extended and (claim := claims.get((pod.namespace, extended.resource_claim_name))):
        found[EXTENDED_RESOURCES] = claim
    return found


def generated_claim(pod: Pod, entry: PodClaim, claims: Claims, templates: Templates) -> ResourceClaim | None:
    """The pod's own claim from the entry's template, or None if it is still to be made. Raises MissingClaim."""
    namespace, name = pod.metadata.namespace, pod.claim_name(entry)
    if name and (claim := claims.get((namespace, name))) and owns(pod, claim):
        return claim
    if (namespace, template := entry.resource_claim_template_name) not in templates:
        raise MissingClaim(_missing("ResourceClaimTemplate", pod.namespace, template, templates))
    return None


def _missing(kind: str, namespace: str, name: str, known: Collection[NamespacedName]) -> str:
    elsewhere = next((other for other, same in known if same == name), None)
    hint = f" (there is one of that name in the namespace {elsewhere})" if elsewhere else ""
    hint = hint or did_you_mean(name, (each for home, each in known if home == namespace))
    return f'could not find {kind} "{namespace}/{name}"{hint}'


def claim_from_template(pod: Pod, entry: PodClaim, templates: Templates, taken: Claims) -> ResourceClaim:
    template = templates[pod.namespace, entry.resource_claim_template_name].spec
    annotations = template.metadata.annotations | {POD_CLAIM_ANNOTATION: entry.name}
    return _owned_claim(pod, entry.name, template.spec, template.metadata.labels, annotations, taken)


def claim_for_extended_resources(pod: Pod, spec: ClaimSpec, taken: Claims) -> ResourceClaim:
    annotations = {EXTENDED_CLAIM_ANNOTATION: "true"}
    return _owned_claim(pod, EXTENDED_RESOURCES, spec, {}, annotations, taken)


def _owned_claim(
    pod: Pod, entry: str, spec: ClaimSpec, labels: dict[str, str], annotations: dict[str, str], taken: Claims
) -> ResourceClaim:
    owner = pod.metadata
    prefix = f"{owner.name}-{entry}-"
    if len(prefix) > _LONGEST_PREFIX:
        # Both parts shrink in proportion. A dot before the hyphen would make the name invalid.
        parts = (part[: len(part) * _LONGEST_PREFIX // len(prefix)].rstrip(".") for part in (pod.name, entry))
        prefix = "-".join(parts).lstrip("-")
    attempt = 0
    while (owner.namespace, name := generated_name(prefix, attempt)) in taken:
        attempt += 1
    metadata = ObjectMeta(
        name,
        prefix,
        owner.namespace,
        labels=labels,
        annotations=annotations,
        owner_references=(OwnerReference("v1", "Pod", owner.name, owner.uid, True, True),),
    )
    return ResourceClaim(metadata, spec)


def reserved(claim: ResourceClaim, pod: Pod) -> ResourceClaim:
    """The claim with the pod among its consumers, unless the pod's group is."""
    consumers = consumers_with(claim, pod)
    return (
        claim
        if consumers is claim.status.reserved_for
        else replace(claim, status=replace(claim.status, reserved_for=consumers))
    )


def consumers_with(claim: ResourceClaim, pod: Pod) -> tuple[Consumer, ...]:
    others, group = claim.status.reserved_for, pod.spec.scheduling_group
    if (user := consumer(pod)) in others:
        return others
    if group and any((each.resource, each.name) == ("podgroups", group.pod_group_name) for each in others):
        return others
    return *others, user
