"""Device selectors: CEL, with the variables, libraries and limits that Kubernetes gives it.

`compile_selector` has the CEL library parse and type-check an expression (`checking`), turns the result into our own
`tree` (`decoding`), and estimates its `cost` as the API server does. We evaluate it ourselves: `evaluation` compiles
the tree to closures, which call the functions in `library`. `devices` works out what a selector reads, so that
devices which agree in that need one evaluation. `comparisons` lets `why` put a selector into words, and `legacy` has
the selectors of 1.30. `derived` has the expressions of derived attributes, which see a device as a selector does.
`admission` has those of the admission policies that check configs.
"""

from kubedevice.cel.admission import NEW_CONFIGS, compile_admission, from_json, is_pattern
from kubedevice.cel.comparisons import Comparison, bad_constants, comparison
from kubedevice.cel.derived import Derivation, compile_derived
from kubedevice.cel.devices import Read, fingerprint, value_of, view
from kubedevice.cel.errors import CompileError, EvaluationError
from kubedevice.cel.legacy import is_legacy
from kubedevice.cel.selector import Selector, compile_selector
from kubedevice.cel.source import conjuncts
from kubedevice.cel.validation import check_selector

__all__ = [
    "NEW_CONFIGS",
    "Comparison",
    "CompileError",
    "Derivation",
    "EvaluationError",
    "Read",
    "Selector",
    "bad_constants",
    "check_selector",
    "comparison",
    "compile_admission",
    "compile_derived",
    "compile_selector",
    "conjuncts",
    "fingerprint",
    "from_json",
    "is_legacy",
    "is_pattern",
    "value_of",
    "view",
]
