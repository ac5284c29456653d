import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubedevice.cel import CompileError, check_selector, compile_selector
from kubedevice.cel.library import DECLARED
from tests.cel.outcomes import outcome


def test_a_valid_expression_has_no_complaint():
    assert check_selector("device.driver == 'a'") is None


def test_complaint_shows_the_place():
    assert check_selector("true &&\n  'é' == colour") == (
        "compilation failed: undeclared reference to 'colour'\n |   'é' == colour\n | .........^"
    )


def test_complaint_without_a_place():
    assert check_selector("1") == "compilation failed: must evaluate to bool or the unknown type, not int"


def test_complaint_shows_a_window_of_a_long_line():
    _, text, caret = check_selector("true && " * 100 + "colour" + " && true" * 100).split("\n")
    assert len(text) < 120
    assert text[caret.index("^") :].startswith("colour")


@pytest.mark.parametrize(
    ("expression", "line", "column"),
    [("'😀' != '' &&\r\n 1 in [1, 'a']", 2, 11), ("'😀'.matches('(')", 1, 13), ("type(1) == int", 1, 9), ("1", 0, 0)],
)
def test_error_has_line_and_column(expression, line, column):
    with pytest.raises(CompileError) as refusal:
        compile_selector(expression)
    assert (refusal.value.line, refusal.value.column) == (line, column)


def test_a_plain_selector_loads_no_rare_library():
    program = (
        "import sys; before = set(sys.modules); from kubedevice.cel import compile_selector;"
        "compile_selector('device.driver == \"a\"'); print({'re2', 'zoneinfo'} & (set(sys.modules) - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


ATOMS = st.sampled_from(
    [
        *("$A", "$A.index", "$A.ecc", "$A.model", "$A.firmware", "$A.?colour", "$C.memory", "device", "null", "int"),
        *("-1", "0", "2u", "9223372036854775807", "1e308", "0.0 / 0.0", "1.0 / 0.0", "''", "'%s'", r"'\x00/é'", "b'a'"),
        *("[]", "[1]", "['a']", "{}", "duration('1h')", "timestamp(0)", "ip('::1')", "cidr('::/0')", "url('/a?b')"),
    ]
).map("dyn({})".format)
FORMS = st.sampled_from(
    [
        *(f"({{0}} {operator} {{1}})" for operator in ("+", "-", "*", "/", "%", "==", "!=", "<", "in", "||")),
        *(f"{name}({{0}})" for name in ("-", "!", "int", "uint", "double", "string", "bytes", "timestamp", "size")),
        *("{0}[{1}]", "{0}[?{1}]", "has({0}.a)", "[?{0}]", "{{{0}: {1}}}", "{0}.orValue({1})", "{0}.getHours({1})"),
        *("{0}.all(k, v, v)", "{0}.map(x, {1})", "{0}.transformMapEntry(k, v, {1})", "{0}.sortBy(x, x)"),
        *("{0}.flatten({1})", "{0}.slice({1}, {2})", "'%s'.format([{0}])", "optional.ofNonZeroValue({0})"),
        *sorted(
            {
                f"{{0}}{name}({', '.join(['{1}', '{2}', '{0}'][: len(parameters) - 1])})"
                for name, parameters, *_ in DECLARED
                if name.startswith(".")
            }
        ),
    ]
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.builds(lambda form, *parts: f"dyn({form.format(*parts)})", FORMS, inner, inner, ATOMS),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(EXPRESSIONS)
def test_values_of_the_wrong_type_raise_only_our_errors(expression):
    verdict, message = outcome(expression)
    assert bool(message) == (verdict in ("error", "refused"))
