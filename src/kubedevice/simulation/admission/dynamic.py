"""Dynamic admission control: which webhooks and admission policies have a say on a new object."""

from collections.abc import Iterable, Iterator

from kubedevice.manifests.findings import Finding, Origin, describe
from kubedevice.model.codec import check_json
from kubedevice.model.core import Namespace
from kubedevice.model.kinds import kind_of
from kubedevice.model.labels import OPERATORS, LabelSelector
from kubedevice.model.meta import Json, Object, ObjectMeta, PartialStruct
from kubedevice.model.phrases import some
from kubedevice.model.problems import ErrorType, InputError, quoted
from kubedevice.model.security import Named
from kubedevice.scheduling.snapshot import is_assumed

_NAME_LABEL = "kubernetes.io/metadata.name"
_POLICY, _BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"


class Rule(PartialStruct, frozen=True):
    """An admissionregistration.k8s.io NamedRuleWithOperations."""

    operations: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    api_versions: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    scope: str = ""

    def matches_creating(self, obj: Object) -> bool:
        """Any version of the kind will do, since the server converts a request to the one that a rule names."""
        kind = kind_of(type(obj))
        wanted = (
            (self.operations, ("CREATE",)),
            (self.api_groups, (kind.group,)),
            (self.api_versions, kind.all_versions),
        )
        return (
            all(any(each in values for each in (*choices, "*")) for values, choices in wanted)
            and any(each in (kind.plural, f"{kind.plural}/*", "*", "*/*") for each in self.resources)
            and self.scope != ("Cluster" if kind.namespaced else "Namespaced")
            and (not self.resource_names or obj.name in self.resource_names)
        )


class MatchResources(PartialStruct, frozen=True):
    """The requests that a policy or its binding is for, or a webhook, which has `rules` for `resourceRules`."""

    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()
    rules: tuple[Rule, ...] = ()
    resource_rules: tuple[Rule, ...] = ()
    exclude_resource_rules: tuple[Rule, ...] = ()

    def may_match(self, obj: Object, namespace: Namespace) -> bool:
        """No rules are no constraint. Of a namespace that is only assumed, just the name is known."""
        rules, labels = self.rules + self.resource_rules, namespace.metadata.labels | {_NAME_LABEL: namespace.name}
        known = (x for x in self.namespace_selector.terms() if x.key == _NAME_LABEL or not is_assumed(namespace))
        return (
            (not rules or any(each.matches_creating(obj) for each in rules))
            and not any(each.matches_creating(obj) for each in self.exclude_resource_rules)
            and self.object_selector.matches(obj.metadata.labels)
            and (not obj.namespace or all(term.matches(labels) for term in known))
        )


class Variable(PartialStruct, frozen=True):
    """A policy's variable, or one of its match conditions."""

    name: str = ""
    expression: str = ""


class Validation(PartialStruct, frozen=True):
    """An expression that must hold for a policy to admit a request."""

    expression: str = ""
    message: str = ""
    message_expression: str = ""


class _Spec(PartialStruct, frozen=True):
    """That of a policy or of a binding."""

    match_constraints: MatchResources = MatchResources()
    match_conditions: tuple[Variable, ...] = ()
    param_kind: Json | None = None
    variables: tuple[Variable, ...] = ()
    validations: tuple[Validation, ...] = ()
    policy_name: str = ""
    validation_actions: tuple[str, ...] = ()
    match_resources: MatchResources = MatchResources()


class _Written(PartialStruct, frozen=True):
    """Any object of admissionregistration.k8s.io."""

    kind: str
    metadata: Named = Named()
    spec: _Spec = _Spec()
    webhooks: tuple[MatchResources, ...] = ()


class Controller(Object, frozen=True):
    """A webhook configuration or an admission policy. Its name is its kind and then its own name."""

    matches: tuple[MatchResources, ...] = ()
    bindings: tuple[MatchResources, ...] = (MatchResources(),)
    variables: tuple[Variable, ...] = ()
    validations: tuple[Validation, ...] = ()
    """Only of a policy whose answer depends on nothing else."""

    @property
    def is_mutating(self) -> bool:
        return self.name.startswith("Mutating")

    @property
    def selects_namespaces(self) -> bool:
        terms = (term for each in self.matches + self.bindings for term in each.namespace_selector.terms())
        return any(term.key != _NAME_LABEL for term in terms)

    def may_match(self, obj: Object, namespace: Namespace) -> bool:
        return all(any(each.may_match(obj, namespace) for each in group) for group in (self.matches, self.bindings))


def not_evaluated(controllers: Iterable[Controller], subject: str) -> str:
    """The doubt that they leave."""
    names = some([each.name for each in controllers])
    return f"the {names} may refuse or change {subject}, which is not evaluated; try `kubectl apply --dry-run=server`"


def read_controllers(documents: Iterable[tuple[Json, Origin]]) -> Iterator[Controller]:
    """Those that the objects of admissionregistration.k8s.io set up. Raises InputError."""
    objects = {(each.kind, each.metadata.name): each for each in (_typed(raw, origin) for raw, origin in documents)}
    denying: dict[str, list[MatchResources]] = {}
    for each in objects.values():
        if each.kind == _BINDING and "Deny" in each.spec.validation_actions:
            denying.setdefault(each.spec.policy_name, []).append(each.spec.match_resources)
    for (kind, name), each in objects.items():
        if matches := tuple(x for x in (*each.webhooks, each.spec.match_constraints) if x.rules or x.resource_rules):
            bindings = denying.get(name, ()) if kind == _POLICY else (MatchResources(),)
            validations = () if each.spec.match_conditions or each.spec.param_kind else each.spec.validations
            yield Controller(ObjectMeta(f"{kind} {name}"), matches, tuple(bindings), each.spec.variables, validations)


def _typed(raw: Json, origin: Origin) -> _Written:
    found, problems = check_json(_Written, raw)
    if found is None:
        problem = next(each for each in problems if each.reason is not ErrorType.UNKNOWN_FIELD)
        raise InputError(describe([Finding(origin.at(*problem.path), f"{raw['kind']}: {problem}")])[0])
    for each in (*found.webhooks, found.spec.match_constraints, found.spec.match_resources):
        for term in each.namespace_selector.match_expressions + each.object_selector.match_expressions:
            if term.operator not in OPERATORS:
                text = f"a selector has the operator {quoted(term.operator)}; use {', '.join(OPERATORS)}"
                raise InputError(describe([Finding(origin, f"{found.kind} {quoted(found.metadata.name)}: {text}")])[0])
    return found
