"""The checks on literals that Kubernetes adds to type checking."""

from kubedevice.cel.decoding import describe_type
from kubedevice.cel.errors import TOO_COMPLEX, CompileError, EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.library import printing, regexes
from kubedevice.cel.library.registry import full_name
from kubedevice.cel.tree import Call, Constant, ListOf, MapOf, Node, descend
from kubedevice.cel.values import MAX_STEPS

_CONVERSIONS = frozenset({"bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp", "dyn"})


def check_literals(tree: Node, expression: str) -> None:
    """Raises CompileError for a list or map of mixed types, or a literal argument that could never be used."""
    nodes = list(descend(tree))
    formats = [node for node in nodes if isinstance(node, Call) and node.function == ".format"]
    may_mix = {part for call in formats for part in descend(call)}
    pattern_sizes = 0
    for node in nodes:
        place = node
        try:
            match node:
                case ListOf() | MapOf() if node not in may_mix:
                    if odd := _odd_member(node):
                        place, message = odd
                        raise EvaluationError(message)
                case Call(_, (place,)) if _is_converted_constant(node):
                    _check_conversion(node)
                case Call(function, (_, Constant(str(pattern)) as place, *_)) if function in regexes.FUNCTIONS:
                    pattern_sizes += regexes.compile_pattern(pattern).programsize
                case Call(".format", (Constant(str(template)), ListOf() as arguments)) if not arguments.optional:
                    _check_format(template, arguments.items)
        except EvaluationError as error:
            raise CompileError.at(str(error), expression, place.offset) from None
        if pattern_sizes > MAX_STEPS:
            raise CompileError(TOO_COMPLEX)


def _is_converted_constant(node: Node) -> bool:
    while isinstance(node, Call) and node.function in _CONVERSIONS:
        node = node.arguments[0]
    return isinstance(node, Constant)


def _check_conversion(call: Call) -> None:
    try:
        build(call)(None)
    except EvaluationError:
        if call.function in ("duration", "timestamp"):
            raise EvaluationError(f"invalid {call.function} argument") from None
        raise


def _odd_member(node: ListOf | MapOf) -> tuple[Node, str] | None:
    """The first member whose type differs from that of the first, and what to say about it."""
    groups: list[tuple[tuple[Node, ...], frozenset[int]]] = (
        [(node.items, node.optional)]
        if isinstance(node, ListOf)
        else [(node.keys, frozenset()), (node.values, node.optional)]
    )
    for members, optional in groups:
        expected = None
        for position, member in enumerate(members):
            found = describe_type(member.type)
            if position in optional:
                found = found.removeprefix("optional_type(").removesuffix(")")
            expected = expected or found
            if found != expected:
                return member, f"expected type '{expected}' but found '{found}'"
    return None


def _check_format(template: str, arguments: tuple[Node, ...]) -> None:
    verbs = [verb for verb, _ in printing.clauses(template)]
    if len(verbs) != len(arguments):
        raise EvaluationError(f"the format has {len(verbs)} clauses for {len(arguments)} arguments")
    for verb, argument in zip(verbs, arguments, strict=True):
        name = describe_type(argument.type, depth=0)
        if name != "dyn" and full_name(name) not in printing.ACCEPTED_TYPES[verb]:
            raise printing.wrong_type(verb, name)
