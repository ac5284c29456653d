"""Compiling a selector, and asking it about a device."""

from functools import lru_cache

from kubedevice.cel.checking import check
from kubedevice.cel.cost import check_cost
from kubedevice.cel.decoding import describe_type
from kubedevice.cel.devices import view
from kubedevice.cel.errors import CompileError, EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.literals import check_literals
from kubedevice.cel.reads import reads_of
from kubedevice.cel.source import excerpt
from kubedevice.cel.tree import Node
from kubedevice.cel.values import name_of_type
from kubedevice.model.slices import SliceDevice

MAX_BYTES = 10_240


class Selector:
    """A compiled expression. It keeps no state, so threads can share it."""

    def __init__(self, expression: str, tree: Node) -> None:
        self.expression, self.tree = expression, tree
        self.reads = reads_of(tree)
        self._evaluate = build(tree)

    def matches(self, driver: str, device: SliceDevice) -> bool:
        """Raises EvaluationError, which the scheduler treats as a failure and not as a mismatch."""
        result = self._evaluate(view(self.reads, driver, device))
        if type(result) is not bool:
            raise EvaluationError(f"CEL result of type {name_of_type(type(result))} could not be converted to bool")
        return result


@lru_cache(maxsize=1024)
def compile_selector(expression: str) -> Selector:
    """Raises CompileError for an expression that the API server would refuse."""
    try:
        size = len(expression.encode())
    except UnicodeEncodeError as error:
        raise CompileError.at("not valid Unicode", expression, error.start) from None
    if size > MAX_BYTES:
        raise CompileError(f"too long: may not be more than {MAX_BYTES} bytes")
    tree = check(expression)
    if (result := describe_type(tree.type)) not in ("bool", "dyn"):
        raise CompileError(f"must evaluate to bool or the unknown type, not {result}")
    check_literals(tree, expression)
    check_cost(tree, expression)
    return Selector(expression, tree)


def check_selector(expression: str) -> str | None:
    """None if the expression is valid, or else the text of a validation error."""
    try:
        compile_selector(expression)
    except CompileError as error:
        place = f"\n{excerpt(expression, error.line, error.column)}" if error.line else ""
        return f"compilation failed: {error.message}{place}"
    return None
