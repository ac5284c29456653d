"""Optional values. `or` and `orValue` are in the evaluator, as they leave their argument unevaluated."""

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library, free
from kubedevice.cel.values import Duration, Optional, Value, no_overload

builtin = Library()
library = Library()

builtin.add("optional.none() -> optional<T>", Optional, free)
builtin.add("optional.of(T) -> optional<T>", lambda value: Optional((value,)), free)
builtin.add("optional<T> hasValue() -> bool", lambda optional: bool(optional.content), free)
builtin.add("list<T> first() -> optional<T>", lambda items: Optional(items[:1]), free)
builtin.add("list<T> last() -> optional<T>", lambda items: Optional(items[-1:]), free)


def content_of(optional: Value) -> tuple[Value, ...]:
    if type(optional) is not Optional:
        raise no_overload()
    return optional.content


@builtin("optional.ofNonZeroValue(T) -> optional<T>", cost=free)
def _of_non_zero(value: Value) -> Optional:
    return Optional((value,) if value and value != Duration(0) else ())


@builtin("optional<T> value() -> T", cost=free)
def _value(optional: Optional) -> Value:
    if not optional.content:
        raise EvaluationError("optional.none() dereference")
    return optional.content[0]


@library("optional.unwrap(list<optional<T>>) -> list<T>", "list<optional<T>> unwrapOpt() -> list<T>")
def _unwrap(optionals: tuple[Value, ...]) -> tuple[Value, ...]:
    return tuple(value for optional in optionals for value in content_of(optional))
