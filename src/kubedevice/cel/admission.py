"""The expressions of an admission policy that reads nothing but the configs of a claim, template or class."""

from collections.abc import Callable
from functools import lru_cache

from kubedevice.cel.checking import check_admission
from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.library.strings import compile_pattern
from kubedevice.cel.tree import VARIABLES
from kubedevice.cel.values import INT_MAX, INT_MIN, Value

NEW_CONFIGS = (
    "(has(object.spec.devices) ? object.spec.devices : has(object.spec.spec) ? object.spec.spec.?devices.orValue({})"
    " : object.spec).?config.orValue([])"
    ".filter(each, oldObject == null || !(each in oldObject.spec.?config.orValue([])))"
)
"""The entries of the object's `config`, less those that it had before. A variable of this text is bound to them."""


@lru_cache(maxsize=4096)
def compile_admission(expression: str) -> Callable[[Value], Value]:
    """A function of `variables`, which raises EvaluationError. Raises CompileError if it reads anything else."""
    return build(check_admission(expression), VARIABLES)


def from_json(value: object) -> Value:
    """JSON as the API server hands it to CEL."""
    if isinstance(value, dict):
        return {key: from_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return tuple(map(from_json, value))
    return float(str(value)) if isinstance(value, int) and not INT_MIN <= value <= INT_MAX else value


def is_pattern(text: str) -> bool:
    """Whether `matches` takes it."""
    try:
        compile_pattern(text)
    except EvaluationError:
        return False
    return True
