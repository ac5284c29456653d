"""Device selectors: CEL, with the variables, libraries and limits that Kubernetes gives it."""

from kubedevice.cel.comparisons import Comparison, bad_constants, comparison
from kubedevice.cel.devices import Read, fingerprint, value_of, view
from kubedevice.cel.errors import CompileError, EvaluationError
from kubedevice.cel.legacy import is_named
from kubedevice.cel.selector import Selector, check_selector, compile_selector
from kubedevice.cel.source import conjuncts

__all__ = [
    "Comparison",
    "CompileError",
    "EvaluationError",
    "Read",
    "Selector",
    "bad_constants",
    "check_selector",
    "comparison",
    "compile_selector",
    "conjuncts",
    "fingerprint",
    "is_named",
    "value_of",
    "view",
]
