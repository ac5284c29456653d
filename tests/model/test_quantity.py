import random

import pytest

from kubedevice.model.quantity import NANO, Notation, Quantity
from tests.model.spellings import CANONICAL_QUANTITIES, NOT_QUANTITIES

parse = Quantity.parse


@pytest.mark.parametrize(("text", "canonical"), CANONICAL_QUANTITIES.items())
def test_canonical_form(text, canonical):
    assert str(Quantity.decode(text)) == canonical


@pytest.mark.parametrize(
    "value", [*NOT_QUANTITIES, True, None, [], float("inf"), "1e1001", pytest.param("1" * 1001, id="long")]
)
def test_refused(value):
    with pytest.raises(ValueError, match="quantity"):
        Quantity.decode(value)


def test_only_a_field_may_have_spaces():
    with pytest.raises(ValueError, match="not a quantity"):
        parse(" 1")


@pytest.mark.parametrize(
    ("value", "nanos"),
    [
        ("1.", NANO),
        ("1e0", NANO),
        ("+01", NANO),
        (3, 3 * NANO),
        (0.1, NANO // 10),
        (1e21, 10**30),
        ("1Ki", 1024 * NANO),
        ("1e-999999999", 1),
    ],
)
def test_value(value, nanos):
    assert parse(value).nanos == nanos


def test_comparison_is_exact_and_ignores_notation():
    assert len({parse("1Ki"), parse("1024"), parse("1.024e3")}) == 1
    assert parse("1G") < parse("1Gi") <= parse("1024Mi")
    assert parse(2**63) < parse(2**63 + 1)
    assert parse("1") != 1


@pytest.mark.parametrize(
    ("left", "right", "total", "difference"),
    [("1Gi", "512Mi", "1536Mi", "512Mi"), ("0", "1Gi", "1Gi", "-1Gi"), ("0.1", "0.2", "300m", "-100m")],
)
def test_arithmetic(left, right, total, difference):
    assert (str(parse(left) + parse(right)), str(parse(left) - parse(right))) == (total, difference)


@pytest.mark.parametrize(("text", "whole", "real"), [("2", 2, 2.0), ("1m", 1, 0.001), ("-1.5", -2, -1.5)])
def test_as_a_number(text, whole, real):
    assert (int(parse(text)), float(parse(text))) == (whole, real)


def test_printing_keeps_the_value():
    rng = random.Random(1)
    for _ in range(500):
        nanos = rng.randint(-999, 999) * rng.choice((10, 1024)) ** rng.randrange(5) * rng.choice((1, NANO))
        quantity = Quantity(nanos, rng.choice(list(Notation)))
        assert parse(str(quantity)) == quantity
