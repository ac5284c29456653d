"""Parsing and type checking, by the CEL library, in the environment that Kubernetes gives a selector."""

import json
import re
from functools import cache

from cel_expr_python import cel
from google.protobuf import descriptor_pb2, descriptor_pool, struct_pb2

from kubedevice.cel import legacy
from kubedevice.cel.decoding import TOO_DEEP, decode, decode_unchecked
from kubedevice.cel.errors import CompileError
from kubedevice.cel.growth import limit_types
from kubedevice.cel.library import DECLARED, REPLACED
from kubedevice.cel.library.registry import full_name
from kubedevice.cel.source import tokens
from kubedevice.cel.tree import DEVICE, Node
from kubedevice.model.meta import Json

_DEVICE_TYPE = "kubernetes.DRADevice"
_EXTENSIONS = ("bindings", "optional", "two-var-comprehensions", "lists")
_COMPLAINT = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")
_MAX_MESSAGE = 300


def check(expression: str, named: bool = False) -> Node:
    """The typed tree of an expression, `named` if it is of 1.30. Raises CompileError for its first mistake."""
    if "`" in expression and (quoted := [token for token in tokens(expression) if token[0].startswith("`")]):
        raise CompileError.at("unsupported syntax: '`'", expression, quoted[0].start())
    environment, respelled = _environment(named), _respelled(expression)
    try:
        limit_types(decode_unchecked(environment.compile(respelled, disable_check=True).serialize(), expression))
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
        elif token[0] == "capacity" and words[position - 4 : position + 2] == [
            "has",
            "(",
            DEVICE,
            ".",
            "capacity",
            ")",
        ]:
            # It would take this for the variable `device.capacity`. Both fields are always present.
            characters[token.start() : token.end()] = "driver  "
    return "".join(characters)


@cache
def _environment(named: bool) -> cel.Env:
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
    config = {
        "stdlib": {"exclude_functions": [{"name": name} for name in REPLACED]},
        "extensions": [{"name": name} for name in _EXTENSIONS],
        "variables": of_instance
        if named
        else [
            {"name": DEVICE, "type_name": _DEVICE_TYPE},
            # No field of a message can have this type, and the longest name wins.
            {"name": f"{DEVICE}.capacity", **_declared_type("map<string,map<string,quantity>>")},
        ],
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
