import pytest

from kubedevice.cel import conjuncts

SPLITS = {
    "none": (" a ", ["a"]),
    "three": ("a && b.c(d && e)\n  && !f", ["a", "b.c(d && e)", "!f"]),
    "or binds looser": ("a && b || c", ["a && b || c"]),
    "or in parentheses": ("a && (b || c)", ["a", "(b || c)"]),
    "conditional binds looser": ("a && b ? c : d", ["a && b ? c : d"]),
    "optional field is no conditional": (
        "a.?b.hasValue() && c[?0].hasValue()",
        ["a.?b.hasValue()", "c[?0].hasValue()"],
    ),
    "through parentheses": ("((a && b)) && (c && (d))", ["a", "b", "c", "(d)"]),
    "two groups": ("(a && b) == (c && d)", ["(a && b) == (c && d)"]),
    "negated group": ("!(a && b)", ["!(a && b)"]),
    "strings": (
        r"""'&& \'(' == "||" && r'\' == '''a'&&'b''' """,
        [r"""'&& \'(' == "||" """.strip(), r"r'\' == '''a'&&'b'''"],
    ),
    "comments": ("// a && b\nc // || d\n&& e // f", ["c", "e"]),
    "empty": ("", [""]),
}


@pytest.mark.parametrize("name", SPLITS)
def test_conjuncts(name):
    expression, expected = SPLITS[name]
    assert conjuncts(expression) == expected


def test_conjuncts_of_a_deep_expression():
    assert conjuncts("(" * 1100 + "a && b" + ")" * 1100) == ["a", "b"]
