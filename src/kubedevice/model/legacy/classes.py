"""A driver's device classes as 1.30 can have them."""

import json
import logging
import re

from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.named_resources import attribute_name
from kubedevice.model.meta import Object, ObjectMeta

log = logging.getLogger(__name__)

_TEXT = r"""["']([^"'\\]*)["']"""
_DRIVER = re.compile(rf"device\.driver\s*==\s*{_TEXT}")
_ATTRIBUTE = re.compile(rf"device\.attributes\[{_TEXT}\]\.(\w+)\s*==\s*{_TEXT}")


def resource_class(metadata: ObjectMeta, expression: str, namespace: str) -> list[Object]:
    """The class, after its parameters if it needs any. Those go in `namespace`.

    Nothing unless the selector names a driver, and then at most compares string attributes with constants.
    """
    first, *rest = (part.strip() for part in expression.split("&&"))
    pin, comparisons = _DRIVER.fullmatch(first), [found for each in rest if (found := _ATTRIBUTE.fullmatch(each))]
    if not pin or len(comparisons) < len(rest):
        log.warning("the class %s is left out: its selector has no equivalent in Kubernetes 1.30", metadata.name)
        return []
    driver = pin[1]
    if not comparisons:
        return [v1alpha2.ResourceClass(metadata, driver, structured_parameters=True)]
    selector = v1alpha2.InstanceSelector(" && ".join(_condition(driver, *each.groups()) for each in comparisons))
    own = ObjectMeta(metadata.name, namespace=namespace, labels=metadata.labels)
    reference = v1alpha2.ClassParametersReference(RESOURCE_GROUP, "ResourceClassParameters", own.name, namespace)
    return [
        v1alpha2.ResourceClassParameters(own, filters=(v1alpha2.Filter(driver, selector),)),
        v1alpha2.ResourceClass(metadata, driver, reference, structured_parameters=True),
    ]


def _condition(driver: str, domain: str, identifier: str, value: str) -> str:
    name = attribute_name(identifier if domain == driver else f"{domain}/{identifier}")
    return f"attributes.string[{json.dumps(name)}] == {json.dumps(value)}"
