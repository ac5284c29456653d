"""What the API server says of the expressions in an object."""

from kubedevice.cel.derived import compile_derived
from kubedevice.cel.errors import CompileError
from kubedevice.cel.selector import compile_for
from kubedevice.cel.source import excerpt
from kubedevice.cel.values import MAX_STEPS
from kubedevice.model.claims import Derivations
from kubedevice.model.slices import NAMED_RESOURCES_MARK


def check_selector(source: str | Derivations) -> str | None:
    """Returns the text of a validation error, or None if the expression is valid. A mark says that it is of 1.30."""
    if isinstance(source, Derivations):
        return _check_derivations(source)
    expression = source.removeprefix(NAMED_RESOURCES_MARK)
    try:
        compile_for(expression, source.startswith(NAMED_RESOURCES_MARK))
    except CompileError as error:
        return _failure(expression, error)
    return None


def _check_derivations(source: Derivations) -> str | None:
    cost = 0
    for expression in source.expressions:
        try:
            derivation = compile_derived(expression)
        except CompileError as error:
            return _failure(expression, error)
        if derivation.returns_list and not source.may_be_lists:
            return "compilation failed: it can evaluate to a list only with the feature gate DRAListTypeAttributes"
        cost += derivation.cost
    return "too complex, the derived attributes together exceed the cost limit" if cost > MAX_STEPS else None


def _failure(expression: str, error: CompileError) -> str:
    place = f"\n{excerpt(expression, error.line, error.column)}" if error.line else ""
    return f"compilation failed: {error.message}{place}"
