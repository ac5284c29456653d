"""Compiles a tree to closures, which run within a budget of steps."""

from collections.abc import Callable, Iterable, Iterator

from kubedevice.cel.decoding import describe_type
from kubedevice.cel.errors import Aborted, EvaluationError
from kubedevice.cel.library import resolve
from kubedevice.cel.library.lists import ZEROS
from kubedevice.cel.library.standard import content_of
from kubedevice.cel.tree import (
    DEVICE,
    Bind,
    Call,
    Constant,
    Has,
    ListOf,
    Lookup,
    Loop,
    Macro,
    MapOf,
    Name,
    Node,
    descend,
)
from kubedevice.cel.values import (
    MAX_STEPS,
    NUMBERS,
    Domains,
    Optional,
    TypeValue,
    Value,
    from_key,
    hashable,
    name_of_type,
    no_overload,
    to_key,
    weigh,
)

_MAX_KEY_SHOWN = 200


def look_up(container: Value, key: Value) -> Value:
    """`container[key]`. Once a chain of lookups is optional, it stays so."""
    if type(container) is Optional:
        return _look_up_optional(container, key)
    if found := _find(container, key):
        return found[0]
    if type(container) is tuple:
        raise EvaluationError(f"index out of bounds: {_shown(key)}")
    raise EvaluationError(f"no such key: {_shown(key)}")


def _look_up_optional(container: Value, key: Value) -> Optional:
    return Optional(_find(container, key))


def has(container: Value, field: str) -> bool:
    return bool(_find(container, field))


def _find(container: Value, key: Value) -> tuple[()] | tuple[Value]:
    if type(container) is Optional:
        if not container.content:
            return ()
        container = container.content[0]
    kind = type(container)
    if kind is dict or kind is Domains:
        key = to_key(key)
        return (container[key],) if key in container or kind is Domains else ()
    if kind is tuple:
        if type(key) not in NUMBERS or key % 1:
            raise no_overload()
        return (container[int(key)],) if 0 <= key < len(container) else ()
    return ()


def _shown(key: Value) -> str:
    if type(key) is bool:
        return str(key).lower()
    if type(key) is str:
        return key[:_MAX_KEY_SHOWN]
    return str(key) if type(key) in NUMBERS else f"a {name_of_type(type(key))}"


# Raising and absorbing an error takes about as long as this many steps.
_ERROR_STEPS = 3


class _Frame:
    """One evaluation. A variable's slot is the number of variables in scope before it."""

    __slots__ = ("slots", "steps")

    def __init__(self, device: Value) -> None:
        self.slots: dict[int, Value] = {0: device}
        self.steps = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Aborted("operation cancelled: actual cost limit exceeded")


class _Failed:
    """The value of a `cel.bind` that failed. It is an error only where it is used."""

    def __init__(self, error: EvaluationError) -> None:
        self.message = str(error)


_Run = Callable[[_Frame], Value]
_Scope = tuple[str, ...]


def build(tree: Node, variable: str = DEVICE) -> Callable[[Value], Value]:
    """Compiles a tree to a function of the value of that variable, which raises only EvaluationError."""
    run = _compile(tree, (variable,))

    def evaluate(device: Value) -> Value:
        try:
            return run(_Frame(device))
        except Aborted as reason:
            raise EvaluationError(str(reason)) from None
        except RecursionError:
            raise EvaluationError("a value is nested too deeply") from None

    return evaluate


def _compile(node: Node, scope: _Scope) -> _Run:
    match node:
        case Constant(value):
            return lambda _: value
        case Name(name):
            return _name(name, scope)
        case Has(_, field):
            operand = _compile(node.operand, scope)
            return lambda frame: has(operand(frame), field)
        case Lookup():
            operand, key = _compile(node.operand, scope), _compile(node.key, scope)
            find = _look_up_optional if node.optional else look_up
            return lambda frame: find(operand(frame), _paid_key(frame, key(frame)))
        case Call("@in", (wanted, ListOf(items) as listed)) if items and all(type(item) is Constant for item in items):
            # Kubernetes makes a hash table of such a list.
            needle = _compile(wanted, scope)
            return _call("@in", [lambda frame: hashable(needle(frame)), _list(listed, scope)])
        case Call(".sum", (summed,)) if (kind := describe_type(node.type)) in ZEROS:
            return _call(".sum", [_compile(summed, scope), lambda _: ZEROS[kind]])
        case Call(function, arguments):
            return _call(function, [_compile(argument, scope) for argument in arguments])
        case ListOf():
            return _list(node, scope)
        case MapOf():
            return _map(node, scope)
        case Bind():
            return _bind(node, scope)
    assert isinstance(node, Loop)
    return _loop(node, scope)


def _paid_key(frame: _Frame, key: Value) -> Value:
    """Finding a long key means comparing all of it."""
    if type(key) in (str, bytes) and len(key) > 1000:
        frame.spend(len(key) // 1000)
    return key


def _name(name: str, scope: _Scope) -> _Run:
    if name not in scope:
        named_type = TypeValue(name)
        return lambda _: named_type
    slot = len(scope) - 1 - scope[::-1].index(name)

    def run(frame: _Frame) -> Value:
        value = frame.slots[slot]
        if type(value) is _Failed:
            raise EvaluationError(value.message)
        return value

    return run


def _bind(node: Bind, scope: _Scope) -> _Run:
    value, body, slot = _compile(node.value, scope), _compile(node.body, (*scope, node.name)), len(scope)

    def run(frame: _Frame) -> Value:
        try:
            frame.slots[slot] = value(frame)
        except EvaluationError as error:
            frame.spend(_ERROR_STEPS)
            frame.slots[slot] = _Failed(error)
        return body(frame)

    return run


def _truth(value: Value) -> bool:
    if type(value) is not bool:
        raise no_overload()
    return value


def _decide(decisive: bool, tests: Iterable[_Run], frame: _Frame) -> bool:
    """`||` if True decides, `&&` if False does. The deciding value wins over any error, before it or after."""
    first_error = None
    for test in tests:
        try:
            if _truth(test(frame)) is decisive:
                return decisive
        except EvaluationError as error:
            frame.spend(_ERROR_STEPS)
            first_error = first_error or str(error)
    if first_error:
        raise EvaluationError(first_error)
    return not decisive


def _call(function: str, arguments: list[_Run]) -> _Run:
    match function, arguments:
        case "_&&_" | "_||_", _:
            decisive = function == "_||_"
            return lambda frame: _decide(decisive, arguments, frame)
        case "_?_:_", [condition, then, otherwise]:
            return lambda frame: then(frame) if _truth(condition(frame)) else otherwise(frame)
        case ".or", [first, second]:
            return lambda frame: found if content_of(found := first(frame)) else second(frame)
        case ".orValue", [first, second]:
            return lambda frame: found[0] if (found := content_of(first(frame))) else second(frame)
        case _, [first, second]:

            def run_binary(frame: _Frame) -> Value:
                left, right = first(frame), second(frame)
                return _apply(function, (type(left), type(right)), (left, right), frame)

            return run_binary

    def run(frame: _Frame) -> Value:
        values = tuple([argument(frame) for argument in arguments])
        return _apply(function, tuple(map(type, values)), values, frame)

    return run


def _apply(function: str, kinds: tuple[type, ...], values: tuple[Value, ...], frame: _Frame) -> Value:
    overload = resolve(function, kinds)
    if overload is None:
        raise no_overload()
    # Paid in advance, so that nothing too large is ever built.
    if steps := overload.cost(*values) if overload.cost else weigh(values, frame.steps):
        frame.spend(steps)
    return overload.run(*values)


def _list(node: ListOf, scope: _Scope) -> _Run:
    constants = tuple(item.value for item in node.items if isinstance(item, Constant))
    if len(constants) == len(node.items):
        return lambda _: constants
    items = [(_compile(item, scope), position in node.optional) for position, item in enumerate(node.items)]

    def run(frame: _Frame) -> Value:
        frame.spend(len(items))
        values: list[Value] = []
        for item, optional in items:
            values += content_of(item(frame)) if optional else (item(frame),)
        return tuple(values)

    return run


def _map(node: MapOf, scope: _Scope) -> _Run:
    entries = [
        (_compile(key, scope), _compile(value, scope), position in node.optional)
        for position, (key, value) in enumerate(zip(node.keys, node.values, strict=True))
    ]

    def run(frame: _Frame) -> Value:
        frame.spend(2 * len(entries))
        built = {}
        for key, value, optional in entries:
            name = to_key(_paid_key(frame, key(frame)))
            if found := content_of(value(frame)) if optional else (value(frame),):
                built[name] = found[0]
            else:
                built.pop(name, None)
        return built

    return run


def _loop(node: Loop, scope: _Scope) -> _Run:
    inner, slot, paired = (*scope, *node.names), len(scope), len(node.names) == 2
    source, body = _compile(node.source, scope), _compile(node.body, inner)
    keep = _compile(node.filter, inner) if node.filter else None
    parts = [part for top in (node.filter, node.body) if top for part in descend(top)]
    steps_per_round = 2 + sum(not isinstance(part, Constant) for part in parts)

    def rounds(frame: _Frame) -> Iterator[Value]:
        """Sets the loop's variables for each round that passes the filter, and yields its index or key."""
        for key, value in _entries(source(frame), paired):
            frame.spend(steps_per_round)
            if paired:
                frame.slots[slot + 1] = value
            frame.slots[slot] = key if paired else value
            if keep is None or _truth(keep(frame)):
                yield key

    def merged(frame: _Frame) -> Value:
        built: dict[Value, Value] = {}
        for _ in rounds(frame):
            if not isinstance(entries := body(frame), dict):
                raise no_overload()
            frame.spend(len(entries) + weigh(tuple(entries), frame.steps))
            if any(key in built for key in entries):
                raise EvaluationError("insert failed: the key already exists")
            built |= entries
        return built

    match node.macro:
        case Macro.ALL | Macro.EXISTS:
            decisive = node.macro is Macro.EXISTS
            return lambda frame: _decide(decisive, (body for _ in rounds(frame)), frame)
        case Macro.EXISTS_ONE:
            return lambda frame: sum([_truth(body(frame)) for _ in rounds(frame)]) == 1
        case Macro.LIST:
            return lambda frame: tuple([body(frame) for _ in rounds(frame)])
        case Macro.MAP_VALUES:
            return lambda frame: {to_key(key): body(frame) for key in rounds(frame)}
    return merged


def _entries(source: Value, paired: bool) -> Iterable[tuple[Value, Value]]:
    if type(source) is tuple:
        return enumerate(source)
    if not isinstance(source, dict):
        raise no_overload()
    return ((from_key(key), value if paired else from_key(key)) for key, value in source.items())
