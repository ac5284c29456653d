"""Selectors built to take for ever, fill the memory or overflow the stack."""

import tracemalloc

import pytest

from tests.cel.outcomes import outcome


def chain(first: str, step: str, times: int, last: str) -> str:
    """Binds `x` to `first`, then again and again to `step`."""
    return f"cel.bind(x, {first}, " + f"cel.bind(x, {step}, " * times + last + ")" * (times + 1)


def unmeasured(value: str) -> str:
    """The same value, with a size that the estimate underrates, so that only the run-time limit can stop it."""
    return f"dyn([{value}]).join()"


LONG = "'" + "a" * 3000 + "'"
COMPLEX, SPENT, DEEP = "too complex, exceeds cost limit", "actual cost limit exceeded", "nested too deeply"
HOSTILE = {
    "doubled string": (chain(LONG, "x + x", 25, "x == ''"), COMPLEX),
    "doubled string of hidden size": (chain(LONG, "dyn([x, x, x, x]).join()", 20, "x == ''"), SPENT),
    "doubled list": (chain("[1]", "x + x + x + x", 20, "x.size() > 0"), SPENT),
    "shared list compared": (chain("[1]", "[x, x, x, x]", 22, "x == x"), SPENT),
    "shared list flattened": (chain("[1]", "[x, x, x, x]", 22, "x.flatten(30).size() > 0"), SPENT),
    "shared list printed": (chain("[1]", "[x, x, x, x]", 22, "'%s'.format([x]) == ''"), SPENT),
    "doubled type": (chain("{1: 1}", "{{x: x}: {x: x}}", 20, "true"), COMPLEX),
    "doubled type in loops": ("[1]" + ".map(x, {{x: x}: {x: x}})" * 20 + ".size() > 0", COMPLEX),
    "doubled type by inference": (
        "".join(f"cel.bind(v{n}, [], " for n in range(21))
        + " && ".join(f"v{n} == [{{v{n + 1}[0]: {{v{n + 1}[0]: v{n + 1}[0]}}}}]" for n in range(20))
        + ")" * 21,
        COMPLEX,
    ),
    "squared string": (chain(unmeasured(LONG), "x.replace('a', x)", 3, "x == ''"), SPENT),
    "limit is not absorbed": (chain(LONG, "dyn([x, x, x, x]).join()", 20, "x == ''") + " || true", SPENT),
    "nested loops": ("[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, " * 12 + "true" + ")" * 12, COMPLEX),
    "nested loops of hidden size": (
        chain(f"{unmeasured(LONG)}.split('', 1 + 3000) + ['']", "x", 0, "x.all(a, x.all(b, x.all(c, true)))"),
        SPENT,
    ),
    "huge range": ("lists.range(9000000000).size() > 0", COMPLEX),
    "distinct of many": ("lists.range(100000).distinct().size() > 0", SPENT),
    "huge precision": ("'%.999999999f'.format([1.0]) == ''", "precision"),
    "huge exponent": ("quantity('1e999999999').isInteger()", "too large"),
    "huge regex": (r"'a'.matches('(\\pL{1000}){1000}')", "error parsing regexp"),
    "many large regexes": (" || ".join(rf"''.matches(r'\pL{{50}}{n}')" for n in range(300)), COMPLEX),
    "parentheses": ("(" * 5000 + "true" + ")" * 5000, DEEP),
    "open brackets": ("[" * 10_000, DEEP),
    "long sum": ("+".join("1" * 5000) + " > 0", DEEP),
    "long selection": ("device.attributes" + ".a" * 5000, DEEP),
    "deep value": (chain("[1]", "[[[[[[[[[[x]]]]]]]]]]", 14, "x == x && x.size() == 1 / 0"), "division by zero"),
    "lone surrogate": ("'\ud800' == ''", "not valid Unicode"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_is_stopped(name, capfd):
    expression, cause = HOSTILE[name]
    assert cause in outcome(expression)[1]
    assert capfd.readouterr() == ("", "")


def test_a_string_is_paid_for_before_it_is_built():
    tracemalloc.start()
    try:
        assert SPENT in outcome(HOSTILE["squared string"][0])[1]
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def test_backtracking_pattern_is_harmless():
    assert outcome(f"('{'a' * 60}!').matches('^(a+)+$')") == ("false", "")
