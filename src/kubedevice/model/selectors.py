"""Whether a node selector, as slices, allocations and node affinity have them, selects a node."""

from collections.abc import Mapping

from kubedevice.model.core import HOSTNAME, Node, NodeSelector, NodeSelectorTerm, Requirement, is_beyond


def only_node(name: str) -> NodeSelector:
    """The selector of one node by its name, as the scheduler writes it in an allocation."""
    return NodeSelector((NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (name,)),)),))


def selects(selector: NodeSelector, node: Node, any_labels: bool = False) -> bool:
    """Whether the selector matches the node. With `any_labels`, the node has whatever labels are asked for."""
    return any(_term_selects(term, node, any_labels) for term in selector.node_selector_terms)


def _term_selects(term: NodeSelectorTerm, node: Node, any_labels: bool) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_holds(each, {"metadata.name": node.name}) for each in term.match_fields)
        and (any_labels or all(_holds(each, node.metadata.labels) for each in term.match_expressions))
    )


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return value is not None and is_beyond(value, requirement.operator, requirement.values[0])


def only_node_of(selector: NodeSelector | None) -> str:
    """The one node that it names, or nothing."""
    terms = selector.node_selector_terms if selector else ()
    for each in (*terms[0].match_fields, *terms[0].match_expressions) if len(terms) == 1 else ():
        if each.key in ("metadata.name", HOSTNAME) and each.operator == "In" and len(each.values) == 1:
            return each.values[0]
    return ""
