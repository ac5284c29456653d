"""Parses and type-checks an expression with the CEL library, and adds Kubernetes' own checks on literals."""

import json
import re
from functools import cache

from cel_expr_python import cel
from google.protobuf import descriptor_pb2, descriptor_pool, struct_pb2

from kubedevice.cel import legacy
from kubedevice.cel.decoding import TOO_DEEP, decode, decode_unchecked, describe_type
from kubedevice.cel.errors import TOO_COMPLEX, CompileError, EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.library import DECLARED, REPLACED, strings
from kubedevice.cel.library.registry import full_name
from kubedevice.cel.source import tokens
from kubedevice.cel.tree import (
    DEVICE,
    VARIABLES,
    Bind,
    Call,
    Constant,
    ListOf,
    Loop,
    Macro,
    MapOf,
    Name,
    Node,
    children,
    descend,
)
from kubedevice.cel.values import MAX_STEPS
from kubedevice.model.meta import Json

# The checker writes out a type for each node. This bounds the parts of all of them together.
_MAX_PARTS = 200_000


def _limit_types(tree: Node) -> None:
    """Refuses an expression whose types would exhaust the checker.

    A map's type holds those of its key and its value, so `cel.bind(b, {a: a}, ...)` doubles a type, and thirty of
    those make one that fills the memory. The checker has no limit of its own, so this bounds types on the unchecked
    tree.
    """
    nodes = list(descend(tree))
    allowed = _MAX_PARTS // len(nodes)
    _parts(tree, {}, allowed)
    if any(map(_names_an_open_type, nodes)):
        # Later comparisons fill in an open type, so any type of the expression may end up inside any other.
        wrappers, forks = sum(map(_wraps, nodes)), sum(map(_forks, nodes))
        if wrappers << forks > allowed:
            raise CompileError(TOO_COMPLEX)


def _wraps(node: Node) -> bool:
    """Whether the node's type is built around other types."""
    if isinstance(node, Call):
        return node.function in ("type", ".of", ".ofNonZeroValue", ".first", ".last")
    return isinstance(node, ListOf | MapOf | Loop)


def _forks(node: Node) -> bool:
    """Whether the node is a map whose keys, like its values, may have a type of any size."""
    if isinstance(node, MapOf):
        return not any(isinstance(key, Constant) for key in node.keys)
    return isinstance(node, Loop) and node.macro is Macro.MAP_VALUES


def _names_an_open_type(node: Node) -> bool:
    """Whether a variable takes its type from `[]`, `{}` or `optional.none()`, which leave theirs open."""
    if not isinstance(node, Bind | Loop):
        return False
    return any(
        (isinstance(part, ListOf | MapOf) and not children(part))
        or (isinstance(part, Call) and part.function == ".none")
        for part in descend(children(node)[0])
    )


def _parts(node: Node, scope: dict[str, int], allowed: int) -> int:
    """No fewer than the maps, lists and other wrappers that are written into the type of the node."""

    def most(nodes: tuple[Node, ...], names: dict[str, int] = scope) -> int:
        return max([_parts(each, names, allowed) for each in nodes], default=0)

    match node:
        case Name(name):
            count = scope.get(name, 0)
        case Bind(name, value, body):
            count = most((body,), scope | {name: most((value,))})
        case Loop():
            source = most((node.source,))
            count = most(children(node)[1:], scope | dict.fromkeys(node.names, source)) + source * _forks(node)
        case MapOf(keys, values):
            count = most(keys) + most(values)
        case _:
            count = most(children(node))
    if count > allowed:
        raise CompileError(TOO_COMPLEX)
    return count + _wraps(node)


_DEVICE_TYPE = "kubernetes.DRADevice"
_EXTENSIONS = ("bindings", "optional", "two-var-comprehensions", "lists")
_COMPLAINT = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")
_MAX_MESSAGE = 300
_HAS_CAPACITY = ["has", "(", DEVICE, ".", "capacity", ")"]


def check(expression: str, for_legacy: bool = False) -> Node:
    """Returns the typed tree of an expression, `for_legacy` if it is of 1.30. Raises CompileError for a mistake."""
    return _check(expression, legacy.VARIABLE if for_legacy else DEVICE)


def check_admission(expression: str) -> Node:
    """The same for an expression of an admission policy, which may read only `variables`."""
    return _check(expression, VARIABLES)


def _check(expression: str, variable: str) -> Node:
    if "`" in expression and (quoted := [token for token in tokens(expression) if token[0].startswith("`")]):
        raise CompileError.at("unsupported syntax: '`'", expression, quoted[0].start())
    environment, respelled = _environment(variable), _respelled(expression)
    try:
        _limit_types(decode_unchecked(environment.compile(respelled, disable_check=True).serialize(), expression))
        serialised = environment.compile(respelled).serialize()
    except RuntimeError as error:
        raise _first_complaint(str(error), expression) from None
    except UnicodeDecodeError as error:
        # The library's report of a bad escape can cut a character in two, and then cannot become a str.
        raise _first_complaint(error.object.decode(errors="replace"), expression) from None
    return decode(serialised, expression)


def _first_complaint(report: str, expression: str) -> CompileError:
    if "recursion limit" in report.partition("\n")[0]:
        return CompileError(TOO_DEEP)
    report = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", report)
    found = _COMPLAINT.match(report)
    line, column, message = (int(found[1]), int(found[2]), found[3]) if found else (0, 0, report.partition("\n")[0])
    message = re.sub(r"^(undeclared reference to '\.?\w+)[\w.]*'.*", r"\1'", message)
    if len(message) > _MAX_MESSAGE:
        message = f"{message[:_MAX_MESSAGE]}..."
    if not 1 <= line <= expression.count("\n") + 1:
        return CompileError(message)
    return CompileError(message, line, max(column, 1))


def _respelled(expression: str) -> str:
    """Replaces two forms that the library gets wrong with equivalents of the same length, which keeps positions."""
    if "exists_one" not in expression and "has" not in expression:
        return expression
    run, characters = tokens(expression), list(expression)
    words = [token[0] for token in run]
    for position, token in enumerate(run):
        if token[0] == "exists_one" and words[position + 1 : position + 6 : 2] == ["(", ",", ","]:
            # With two variables it knows only the other spelling.
            characters[token.start() : token.end()] = "existsOne "
        elif token[0] == "capacity" and words[position - 4 : position + 2] == _HAS_CAPACITY:
            # It would take this for the variable `device.capacity`. Both fields are always present.
            characters[token.start() : token.end()] = "driver  "
    return "".join(characters)


@cache
def _environment(variable: str) -> cel.Env:
    functions: dict[str, list[Json]] = {}
    for number, overload in enumerate(DECLARED):
        parameters = [_declared_type(parameter) for parameter in overload.parameters]
        receiver = {"target": parameters.pop(0)} if overload.name.startswith(".") else {}
        declaration = {"id": f"kubernetes_{number}", "args": parameters, "return": _declared_type(overload.result)}
        functions.setdefault(overload.name.removeprefix("."), []).append(declaration | receiver)
    of_instance = [
        {"name": f"{legacy.VARIABLE}.{name}", **_declared_type(f"map<string,{values}>")}
        for name, values in legacy.TYPES.items()
    ]
    variables = {
        legacy.VARIABLE: of_instance,
        DEVICE: [
            {"name": DEVICE, "type_name": _DEVICE_TYPE},
            # No field of a message can have this type, and the longest name wins.
            {"name": f"{DEVICE}.capacity", **_declared_type("map<string,map<string,quantity>>")},
        ],
        VARIABLES: [{"name": VARIABLES, "type_name": "dyn"}],
    }
    config = {
        "stdlib": {"exclude_functions": [{"name": name} for name in REPLACED]},
        "extensions": [{"name": name} for name in _EXTENSIONS],
        "variables": variables[variable],
        "functions": [{"name": name, "overloads": overloads} for name, overloads in functions.items()],
    }
    return cel.NewEnv(
        descriptor_pool=_device_pool(),
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        options=cel.Options(enable_pratt_parser=True),
    )


def _declared_type(written: str) -> Json:
    """A type of our signatures in the library's notation. The key of a map is always a plain type."""
    if written == "T":
        return {"type_name": written, "is_type_param": True}
    name, _, inside = written.removesuffix(">").partition("<")
    parameters = inside.split(",", 1) if name == "map" else [inside] if inside else []
    return {"type_name": full_name(name), "params": [_declared_type(parameter) for parameter in parameters]}


def _device_pool() -> descriptor_pool.DescriptorPool:
    """`device` is declared as a message, so that a field it lacks is a compile error."""
    field = descriptor_pb2.FieldDescriptorProto
    package, _, name = _DEVICE_TYPE.rpartition(".")
    file = descriptor_pb2.FileDescriptorProto(
        name="device.proto", package=package, syntax="proto3", dependency=[struct_pb2.DESCRIPTOR.name]
    )
    device = file.message_type.add(name=name)
    device.field.add(name="driver", number=1, type=field.TYPE_STRING)
    device.field.add(name="allowMultipleAllocations", number=2, type=field.TYPE_BOOL)
    for number, section in enumerate(("attributes", "capacity"), 3):
        entry = device.nested_type.add(name=f"{section.title()}Entry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=field.TYPE_STRING)
        entry.field.add(name="value", number=2, type=field.TYPE_MESSAGE, type_name=".google.protobuf.Struct")
        device.field.add(
            name=section, number=number, label=field.LABEL_REPEATED, type=field.TYPE_MESSAGE, type_name=entry.name
        )
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_CONVERSIONS = frozenset({"bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp", "dyn"})


def check_literals(tree: Node, expression: str) -> None:
    """Checks what Kubernetes checks beyond types.

    Raises CompileError for a list or map of mixed types, or a literal argument that could never be used.
    """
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
                case Call(function, (_, Constant(str(pattern)) as place, *_)) if function in strings.REGEX_FUNCTIONS:
                    pattern_sizes += strings.compile_pattern(pattern).programsize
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
    verbs = [verb for verb, _ in strings.clauses(template)]
    if len(verbs) != len(arguments):
        raise EvaluationError(f"the format has {len(verbs)} clauses for {len(arguments)} arguments")
    for verb, argument in zip(verbs, arguments, strict=True):
        name = describe_type(argument.type, depth=0)
        if name != "dyn" and full_name(name) not in strings.ACCEPTED_TYPES[verb]:
            raise strings.wrong_type(verb, name)
