import pytest

from kubedevice import cel
from kubedevice.model.semver import Version
from kubedevice.model.slices import Attribute, SliceDevice

DEVICE = SliceDevice("d", attributes={"numa": Attribute(int_value=3), "links": Attribute(strings=("a", "b"))})


def value(expression):
    derivation = cel.compile_derived(expression.replace("A", "device.attributes['x.io']"))
    return derivation.value(cel.view(derivation.reads, "x.io", DEVICE))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("A.numa", 3),
        ("A.numa > 1", True),
        ("'numa-' + string(A.numa)", "numa-3"),
        ("semver('1.2.3')", Version("1.2.3")),
        ("A.links", ("a", "b")),
        ("[1, 2].map(n, n + A.numa)", (4, 5)),
        ("[1].filter(n, n > 1)", ()),
    ],
)
def test_values(expression, expected):
    assert value(expression) == expected
    assert type(value(expression)) is type(expected)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("1.5", cel.CompileError, "must evaluate to a primitive scalar .*, not double"),
        ("[[1]]", cel.CompileError, r"not list\(list\(int\)\)"),
        ("quantity('1')", cel.CompileError, "must evaluate to a primitive scalar"),
        ("A.missing", cel.EvaluationError, "no such key: missing"),
        ("dyn(1u)", cel.EvaluationError, "unsupported CEL return type: uint"),
        ("[dyn(1.5)]", cel.EvaluationError, "unsupported list element type: double"),
        ("[dyn(1), dyn(true)]", cel.EvaluationError, "element at index 1 to be int, got bool"),
    ],
)
def test_errors(expression, error, message):
    with pytest.raises(error, match=message):
        value(expression)


def test_cost_and_whether_it_is_a_list():
    plain, listed = cel.compile_derived("device.driver"), cel.compile_derived("[1, 2].map(n, n + 1)")
    assert 0 < plain.cost < listed.cost
    assert (plain.returns_list, listed.returns_list) == (False, True)
