"""Compiling the expression of a derived attribute, and computing its value for a device."""

from functools import lru_cache

from kubedevice.cel.checking import check, check_literals
from kubedevice.cel.cost import check_cost
from kubedevice.cel.decoding import describe_type
from kubedevice.cel.devices import reads_of
from kubedevice.cel.errors import CompileError, EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.selector import check_size
from kubedevice.cel.tree import Node
from kubedevice.cel.values import Value, name_of_type
from kubedevice.model.semver import Version

AttributeValue = int | bool | str | Version
_TYPES = (int, bool, str, Version)
_TYPE_NAMES = ("dyn", *map(name_of_type, _TYPES))


class Derivation:
    """The compiled expression of a derived attribute."""

    def __init__(self, expression: str, tree: Node) -> None:
        self.expression = expression
        self.cost = check_cost(tree, expression)
        """The API server's estimate. The expressions of a claim share one limit."""
        self.returns_list = describe_type(tree.type).startswith("list(")
        """Whether it is known to, before it runs."""
        self.reads = reads_of(tree)
        self._evaluate = build(tree)

    def value(self, device: Value) -> AttributeValue | tuple[AttributeValue, ...]:
        """Its value for a `view` with the same reads. Raises EvaluationError."""
        result = self._evaluate(device)
        if type(result) in _TYPES:
            return result  # type: ignore[no-any-return]
        if type(result) is not tuple:
            raise EvaluationError(f"unsupported CEL return type: {name_of_type(type(result))}")
        for index, item in enumerate(result):
            found, first = name_of_type(type(item)), name_of_type(type(result[0]))
            if found != first:
                raise EvaluationError(f"expected list element at index {index} to be {first}, got {found}")
            if type(item) not in _TYPES:
                raise EvaluationError(f"unsupported list element type: {found}")
        return result


@lru_cache(maxsize=1024)
def compile_derived(expression: str) -> Derivation:
    """Compiles a derived attribute. Raises CompileError for an expression that the API server would refuse."""
    check_size(expression)
    tree = check(expression, False)
    if (result := describe_type(tree.type)) not in (*_TYPE_NAMES, *(f"list({each})" for each in _TYPE_NAMES)):
        wanted = "a primitive scalar (string, integer, boolean, semver) or a list of these scalars"
        raise CompileError(f"must evaluate to {wanted}, not {result}")
    check_literals(tree, expression)
    return Derivation(expression, tree)
