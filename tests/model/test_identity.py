import re
import uuid

from kubedevice.model.names import generated_name, stable_uid


def test_uid():
    assert uuid.UUID(stable_uid("a", 1)).version == 4
    assert stable_uid("a", "bc") == stable_uid("a", "bc") != stable_uid("ab", "c")


def test_generated_name():
    assert re.fullmatch("a{58}[^aeiou013]{5}", generated_name("a" * 70, 0))
    assert generated_name("a-", 0) == generated_name("a-", 0) != generated_name("a-", 1)
