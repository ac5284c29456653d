"""Dynamic admission of the claims, templates and DeviceClasses that a pod needs.

An admission policy that reads only their configs is evaluated, as is the one that `kubedevice manifests` prints. Any
other policy or webhook that matches leaves a doubt.
"""

from collections.abc import Iterable, Sequence

from kubedevice.cel import NEW_CONFIGS, CompileError, EvaluationError, compile_admission, from_json
from kubedevice.model.claims import ClaimConfig, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.codec import to_json
from kubedevice.model.core import Namespace
from kubedevice.model.meta import Object
from kubedevice.model.slices import ClassConfig, DeviceClass
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.snapshot import assumed_namespace, is_assumed
from kubedevice.simulation.admission.dynamic import Controller, Validation, not_evaluated
from kubedevice.simulation.admission.refusal import Refused

_Configs = Sequence[ClaimConfig | ClassConfig]


class ClaimPolicies:
    """The webhooks and admission policies of the input, as they judge new objects of resource.k8s.io."""

    def __init__(self, listers: Listers, replaced: Iterable[Object]) -> None:
        self._listers = listers
        self._edited_classes = {each.name for each in replaced if isinstance(each, DeviceClass)}
        self._answers: dict[tuple[str, str], str | None] = {}
        """By controller and configs, since the claims of replicas are alike."""

    def validate(self, objects: Iterable[Object]) -> str:
        """Any doubt that those would be created. Raises Refused."""
        doubts = [self._validate(obj, configs) for obj in objects if (configs := _configs_of(obj)) is not None]
        return next(filter(None, doubts), "")

    def _validate(self, obj: Object, configs: _Configs) -> str:
        namespace = self._listers.get(Namespace, obj.namespace) or assumed_namespace(obj.namespace)
        matching = [each for each in self._listers.list(Controller) if each.may_match(obj, namespace)]
        subject = f"the {type(obj).__name__} {obj.full_name}"
        # A mutation may mend the config, and a class whose edit is refused stays as it was.
        is_final = not any(each.is_mutating for each in matching)
        is_final &= not (isinstance(obj, DeviceClass) and obj.name in self._edited_classes)
        doubtful = []
        for each in matching:
            if (key := (each.name, repr(configs))) not in self._answers:
                self._answers[key] = denial(each, configs)
            if (answer := self._answers[key]) and is_final and not (each.selects_namespaces and is_assumed(namespace)):
                raise Refused("admission-policy", f"the {each.name} denies it: {answer}", subject=subject)
            if answer != "":
                doubtful.append(each)
        return not_evaluated(doubtful, subject) if doubtful else ""


def _configs_of(obj: Object) -> _Configs | None:
    match obj:
        case ResourceClaim():
            return obj.spec.devices.config
        case ResourceClaimTemplate():
            return obj.spec.spec.devices.config
        case DeviceClass():
            return obj.spec.config
    return None


def denial(policy: Controller, configs: _Configs) -> str | None:
    """The message with which it denies a new object that has those configs: empty if it does not, None if unknown."""
    if not policy.validations:
        return None
    variables: dict[str, object] = {}
    try:
        for each in policy.variables:
            is_configs = each.expression == NEW_CONFIGS
            variables[each.name] = (
                from_json(list(map(to_json, configs))) if is_configs else compile_admission(each.expression)(variables)
            )
        for validation in policy.validations:
            if (holds := compile_admission(validation.expression)(variables)) is not True:
                return _message(validation, variables) if holds is False else None
    except (CompileError, EvaluationError):
        return None
    return ""


def _message(validation: Validation, variables: dict[str, object]) -> str:
    plain = validation.message or f"failed expression: {validation.expression}"
    try:
        text = compile_admission(validation.message_expression)(variables) if validation.message_expression else ""
    except (CompileError, EvaluationError):
        return plain
    return text if isinstance(text, str) and text.strip() and "\n" not in text else plain
