"""What one pod costs of a queue's quota: its requests as Kueue's configuration changes them, and its DRA devices."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaimTemplate
from kubedevice.model.core import PodSpec
from kubedevice.model.custom.kueue import Configuration, Resources
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import NANO
from kubedevice.model.resources import container_requests, pod_requests, rounded_up

_ADD_CONFIGURATION = "add the ConfigMap kueue-manager-config"


class Cost(NamedTuple):
    """In nano-units by the name that a ClusterQueue covers. A request of zero still needs a flavor."""

    amounts: dict[str, int]
    refusal: str = ""
    doubt: str = ""
    """What is missing from the amounts."""


def cost_of(
    spec: PodSpec,
    namespace: str,
    templates: Mapping[NamespacedName, ResourceClaimTemplate],
    classes: Mapping[str, str],
    configuration: Configuration | None,
) -> Cost:
    """`classes` names the DeviceClass that serves each extended resource."""
    settings = configuration.resources if configuration else Resources()
    named = (name for each in (*spec.init_containers, *spec.containers) for name in container_requests(each))
    requests = dict.fromkeys(named, 0) | pod_requests(spec)
    del requests["pods"]
    amounts, doubt = _transformed(requests, settings)
    mappings = {name: each for each in settings.device_class_mappings for name in each.device_class_names}
    for resource in (each for each in requests if requests[each] and each in classes):
        mapping = mappings.get(classes[resource])
        if mapping and mapping.sources:
            return Cost({}, f"Kueue counts the devices behind {resource} by their counters, so they need a claim")
        del amounts[resource]
        amounts[mapping.name if mapping else resource] += requests[resource]
    devices, refusal = _devices(spec, namespace, templates)
    for name, count in devices.items():
        mapping = mappings.get(name)
        if not configuration:
            doubt = f'Kueue\'s configuration says what quota the DeviceClass "{name}" takes; {_ADD_CONFIGURATION}'
        elif not mapping:
            refusal = refusal or f'the DeviceClass "{name}" is not among the deviceClassMappings of Kueue'
        elif mapping.sources:
            doubt = f'Kueue counts the DeviceClass "{name}" by its counters, which we do not model'
        else:
            amounts[mapping.name] += count * NANO
    return Cost(rounded_up(amounts), refusal, doubt)


def _transformed(requests: Mapping[str, int], settings: Resources) -> tuple[Counter[str], str]:
    amounts, doubt = Counter[str](), ""
    rules = {each.input: each for each in settings.transformations}
    for name, amount in requests.items():
        if name.startswith(settings.exclude_resource_prefixes):
            continue
        rule = rules.get(name)
        if not rule or rule.strategy != "Replace":
            amounts[name] += amount
        for output, factor in rule.outputs.items() if rule else ():
            amounts[output] += amount * factor.nanos // NANO
        if rule and rule.multiply_by:
            doubt = f"Kueue multiplies {name} by {rule.multiply_by}, which we do not model"
    return amounts, doubt


def _devices(
    spec: PodSpec, namespace: str, templates: Mapping[NamespacedName, ResourceClaimTemplate]
) -> tuple[Counter[str], str]:
    """How many devices of each class the pod asks for, and why Kueue refuses to count them."""
    devices = Counter[str]()
    for entry in spec.resource_claims:
        if entry.resource_claim_name:
            return devices, f'Kueue admits no pod that names a ResourceClaim, such as "{entry.resource_claim_name}"'
        name = entry.resource_claim_template_name
        if not (template := templates.get((namespace, name))):
            return devices, f'there is no ResourceClaimTemplate "{name}"'
        for request in template.spec.spec.devices.requests:
            if not request.exactly:
                return devices, f'Kueue does not support `firstAvailable`, which the template "{name}" has'
            if request.exactly.admin_access:
                continue
            if request.exactly.allocation_mode == "All":
                return devices, f'Kueue does not support `allocationMode: All`, which the template "{name}" has'
            devices[request.exactly.device_class_name] += request.exactly.count or 1
    return devices, ""
