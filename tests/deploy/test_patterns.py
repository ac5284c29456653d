import itertools
import re

import pytest

from kubedevice.cel.library.strings import compile_pattern
from kubedevice.deploy.patterns import for_re2

TEXTS = ["".join(each) for size in range(4) for each in itertools.product("aB1 \n\x1c]é٣\u212a", repeat=size)]
EXACT = [
    *(
        "a",
        "^a$",
        r"\Aa\Z",
        "^(a|B1)*$",
        "a$|B$",
        "(?m)^a$",
        "^.$",
        "(?s)^.$",
        r"^[^]a-c\n]{,2}\Z",
        "^[^a]+?$",
        "[[:a:]]",
    ),
    *("(?x) a \\  # comment\n B", r"(?P<name>\u00e9)\N{DIGIT ONE}?", "a{", "(?:)", "^a{2,}"),
]
WIDER = [
    *(r"^\d+$", r"^\W$", r"^[^\s]$", r"(?a)^\w\S", r"(?i)^[bk]$", r"(?i:b)a", r"(?i)[^k]", r"(?a)^(?u:\s)", r"\ba\B"),
    *("a$\n", "(a$)+", "(?<!a)B", "a(?=B)", "(?!)", r"^(.)\1$", "^(a)?(?(1)B|1)$", "^a++a", "(?>a|aB)1", "^a{1,2000}$"),
    "((a{100}){100}){100}|B",
]


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("pattern", EXACT + WIDER)
def test_re2_matches_all_that_python_does_and_more_only_where_that_is_said(pattern):
    rewritten, loss = for_re2(pattern)
    by_python, by_re2 = (set(filter(each.search, TEXTS)) for each in (re.compile(pattern), compile_pattern(rewritten)))
    assert by_python <= by_re2
    assert bool(loss) == (pattern in WIDER)
    if loss in ("", "beyond ASCII"):
        assert not [each for each in by_re2 - by_python if not loss or each.isascii()]
