"""From the CEL library's serialised tree to ours."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from kubedevice.cel import legacy
from kubedevice.cel.errors import CompileError
from kubedevice.cel.tree import DEVICE, Bind, Call, Constant, Has, ListOf, Lookup, Loop, Macro, MapOf, Name, Node
from kubedevice.cel.values import Uint
from kubedevice.system.protos import ProtoSchema

_SCHEMA = ProtoSchema(Path(__file__).with_name("checked.binpb"))
_Envelope, _ParsedEnvelope, _Term, _Type = map(_SCHEMA.message, ("Envelope", "ParsedEnvelope", "Term", "Type"))
_LOOKUPS = {"_[_]": False, "_[?_]": True, "_?._": True}
_SCALARS = {1: "bool", 2: "int", 3: "uint", 4: "double", 5: "string", 6: "bytes"}
_WELL_KNOWN = {1: "any", 2: "timestamp", 3: "duration"}
# Every pass over the tree recurses, so this keeps all of them well within Python's stack.
_MAX_DEPTH = 100
TOO_DEEP = "expression is nested too deeply"


def decode(serialised: bytes, expression: str) -> Node:
    """Builds our tree from a type-checked expression."""
    checked = _Envelope.FromString(serialised).content
    return _Decoder(checked.types, checked.places.offsets, expression).node(checked.root, 0)


def decode_unchecked(serialised: bytes, expression: str) -> Node:
    """Builds our tree, without types, from an expression that has only been parsed."""
    parsed = _ParsedEnvelope.FromString(serialised).content
    return _Decoder({}, parsed.places.offsets, expression).node(parsed.root, 0)


@lru_cache(maxsize=1024)
def describe_type(serialised: bytes, depth: int = 8) -> str:
    """A node's type as CEL writes it, such as `list(string)`."""
    found = _Type.FromString(serialised)
    match found.WhichOneof("kind"):
        case "scalar":
            return _SCALARS[found.scalar]
        case "well_known":
            return _WELL_KNOWN[found.well_known]
        case "null":
            return "null"
        case "record":
            return str(found.record)
        case "meta":
            name, parameters = "type", [found.meta]
        case "list":
            name, parameters = "list", [found.list.item]
        case "map":
            name, parameters = "map", [found.map.key, found.map.value]
        case "named":
            name, parameters = found.named.name, found.named.parameters
        case _:
            return "dyn"
    if not parameters or not depth:
        return name
    return f"{name}({', '.join(describe_type(parameter, depth - 1) for parameter in parameters)})"


class _Decoder:
    def __init__(self, types: Mapping[int, bytes], offsets: Mapping[int, int], expression: str) -> None:
        self.types, self.offsets, self.expression = types, offsets, expression

    def node(self, serialised: bytes, depth: int) -> Node:
        term = _Term.FromString(serialised)
        offset = self.offsets.get(term.id, 0)
        if depth > _MAX_DEPTH:
            raise CompileError.at(TOO_DEEP, self.expression, offset)
        if term.map.record:
            raise CompileError.at(f"a selector cannot create a '{term.map.record}'", self.expression, offset)
        node = self._convert(term, depth + 1)
        node.offset, node.type = offset, self.types.get(term.id, b"")
        return node

    def _convert(self, term: Any, depth: int) -> Node:
        match term.WhichOneof("kind"):
            case "literal":
                kind = term.literal.WhichOneof("kind")
                value = None if kind == "null" else getattr(term.literal, kind)
                return Constant(Uint(value) if kind == "unsigned" and value is not None else value)
            case "name":
                name = term.name.name.removeprefix(".")
                if name.startswith(f"{DEVICE}."):
                    return Lookup(Name(DEVICE), Constant(name.partition(".")[2]), dotted=True)
                if (domain := name.removeprefix(legacy.VARIABLE)) in legacy.DOMAINS:
                    section = Lookup(Name(DEVICE), Constant(legacy.section_of(domain)), dotted=True)
                    return Lookup(section, Constant(domain))
                return Name(name)
            case "selection":
                operand, field = self.node(term.selection.operand, depth), term.selection.field
                if term.selection.presence_only:
                    return Has(operand, field)
                return Lookup(operand, Constant(field), dotted=True)
            case "call":
                return self._call(term.call, depth)
            case "list":
                items = tuple([self.node(item, depth) for item in term.list.items])
                return ListOf(items, frozenset(term.list.optional_positions))
            case "map":
                entries = term.map.entries
                return MapOf(
                    tuple([self.node(entry.key, depth) for entry in entries]),
                    tuple([self.node(entry.value, depth) for entry in entries]),
                    frozenset(position for position, entry in enumerate(entries) if entry.is_optional),
                )
        return self._macro(term.fold, depth)

    def _call(self, call: Any, depth: int) -> Node:
        arguments = [self.node(argument, depth) for argument in call.arguments]
        if call.receiver:
            return Call(f".{call.function}", (self.node(call.receiver, depth), *arguments))
        if call.function in _LOOKUPS:
            return Lookup(arguments[0], arguments[1], _LOOKUPS[call.function])
        return Call(call.function.removeprefix("."), tuple(arguments))

    def _macro(self, fold: Any, depth: int) -> Node:
        """The parser turns every macro into a fold. Its start and its step tell which macro it was."""
        start = self.node(fold.start, depth)
        if fold.variable == "#unused":
            return Bind(fold.accumulator, start, self.node(fold.result, depth))
        names = (fold.variable, fold.second_variable) if fold.second_variable else (fold.variable,)
        source, step, condition = self.node(fold.source, depth), self.node(fold.step, depth), None
        if isinstance(step, Call) and step.function == "_?_:_":
            condition, step, _ = step.arguments
        match start, step:
            case Constant(True), Call(_, (_, body)):
                return Loop(Macro.ALL, names, source, None, body)
            case Constant(False), Call(_, (_, body)):
                return Loop(Macro.EXISTS, names, source, None, body)
            case Constant(), _ if condition:
                return Loop(Macro.EXISTS_ONE, names, source, None, condition)
            case ListOf(), Call(_, (_, ListOf((body,)))):
                return Loop(Macro.LIST, names, source, condition, body)
            case MapOf(), Call(_, (_, _, body)):
                return Loop(Macro.MAP_VALUES, names, source, condition, body)
            case MapOf(), Call(_, (_, body)):
                return Loop(Macro.MAP_ENTRIES, names, source, condition, body)
        raise AssertionError(f"the CEL library expanded an unknown macro in {self.expression!r}")
