"""Compiling a selector, and asking it about a device."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

from kubedevice.cel.checking import check, check_literals
from kubedevice.cel.cost import check_cost
from kubedevice.cel.decoding import describe_type
from kubedevice.cel.devices import Read, reads_of, view
from kubedevice.cel.errors import CompileError, EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.legacy import is_legacy
from kubedevice.cel.source import conjuncts
from kubedevice.cel.tree import Bind, Call, Loop, Node, descend
from kubedevice.cel.values import Value, name_of_type
from kubedevice.model.slices import SliceDevice

MAX_BYTES = 10_240


class Selector:
    """A compiled expression. It keeps no state, so threads can share it."""

    def __init__(self, expression: str, tree: Node) -> None:
        self.expression, self.tree = expression, tree

    @cached_property
    def reads(self) -> frozenset[Read]:
        return reads_of(self.tree)

    @cached_property
    def _evaluate(self) -> Callable[[Value], Value]:
        return build(self.tree)

    def matches(self, driver: str, device: SliceDevice) -> bool:
        """Evaluates it for a device.

        Raises EvaluationError, which the scheduler treats as a failure and not as a mismatch.
        """
        return self.matches_view(view(self.reads, driver, device))

    def matches_view(self, device: Value) -> bool:
        """For a `view` with the same reads, which several selectors can share."""
        result = self._evaluate(device)
        if type(result) is not bool:
            raise EvaluationError(f"CEL result of type {name_of_type(type(result))} could not be converted to bool")
        return result

    @cached_property
    def parts(self) -> "tuple[Selector, ...]":
        """The operands of its `&&`, or else the whole."""
        texts, trees = conjuncts(self.expression), list(_operands(self.tree))
        return tuple(map(Selector, texts, trees)) if len(texts) == len(trees) > 1 else (self,)

    @cached_property
    def is_cheap(self) -> bool:
        """Without loops and variables, nothing is evaluated twice, and the cost limit is out of reach."""
        return not any(isinstance(node, Loop | Bind) for node in descend(self.tree))


def _operands(node: Node) -> Iterator[Node]:
    if isinstance(node, Call) and node.function == "_&&_":
        for operand in node.arguments:
            yield from _operands(operand)
    else:
        yield node


@lru_cache(maxsize=4096)
def compile_selector(expression: str) -> Selector:
    """Compiles an expression.

    Raises CompileError for an expression that the API server would refuse, in 1.30 as in later releases.
    """
    if not is_legacy(expression):
        return compile_for(expression, False)
    try:
        return compile_for(expression, True)
    except CompileError as error:
        with suppress(CompileError):  # it may have a variable of its own that is called `attributes`
            return compile_for(expression, False)
        raise error from None


def check_size(expression: str) -> None:
    """Raises CompileError for an expression that is too long, or no text at all."""
    try:
        size = len(expression.encode())
    except UnicodeEncodeError as error:
        raise CompileError.at("not valid Unicode", expression, error.start) from None
    if size > MAX_BYTES:
        raise CompileError(f"too long: may not be more than {MAX_BYTES} bytes")


@lru_cache(maxsize=4096)
def compile_for(expression: str, for_legacy: bool) -> Selector:
    """Compiles it in the environment of 1.30, or in that of later releases. Raises CompileError."""
    check_size(expression)
    tree = check(expression, for_legacy)
    if (result := describe_type(tree.type)) != "bool" and for_legacy:
        raise CompileError(f"must evaluate to bool, not {result}")
    if result not in ("bool", "dyn"):
        raise CompileError(f"must evaluate to bool or the unknown type, not {result}")
    check_literals(tree, expression)
    if not for_legacy:
        check_cost(tree, expression)
    return Selector(expression, tree)
