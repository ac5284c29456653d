import re
import uuid

import pytest

from kubedevice.model import names
from kubedevice.model.names import generated_name, stable_uid

GOOD_AND_BAD = {
    names.dns_label: (["a", "0-a", "a" * 63], ["", "A", "-a", "a-", "a.b", "a\n", "a" * 64]),
    names.dns_subdomain: (["a.b-c", "a" * 253], ["", "a..b", ".a", "a-.b", "a_b", "a" * 254]),
    names.driver_name: (["GPU.example.com"], ["", "a/b", "\N{KELVIN SIGN}", "a" * 64]),
    names.pool_name: (["a", "a.b/c/d"], ["", "a/", "/a", "a//b", "A", "a/" * 127 + "a"]),
    names.label_value: (["", "A_b.c-1"], ["_a", "a b", "a/b", "a" * 64]),
    names.label_key: (["A", "example.com/A_b"], ["", "/a", "a/", "A/b", "a/b/c"]),
    names.attribute_name: (["_a1", "Example.com/model", "a" * 32], ["", "1a", "a-b", "/a", "a/", "a/b/c", "a" * 33]),
    names.full_attribute_name: (["example.com/model"], ["model", "example.com/1"]),
}


@pytest.mark.parametrize("check", GOOD_AND_BAD, ids=lambda check: check.__name__)
def test_format(check):
    good, bad = GOOD_AND_BAD[check]
    assert [text for text in good + bad if check(text)] == bad


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cpu", False),
        ("hugepages-2Mi", False),
        ("kubernetes.io/a", False),
        ("example.com/gpu", True),
        ("deviceclass.resource.kubernetes.io/gpu", True),
    ],
)
def test_extended_resource(name, expected):
    assert names.is_extended_resource(name) is expected


def test_uid():
    assert uuid.UUID(stable_uid("a", 1)).version == 4
    assert stable_uid("a", "bc") == stable_uid("a", "bc") != stable_uid("ab", "c")


def test_generated_name():
    assert re.fullmatch("a{58}[^aeiou013]{5}", generated_name("a" * 70, 0))
    assert generated_name("a-", 0) == generated_name("a-", 0) != generated_name("a-", 1)
