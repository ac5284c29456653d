import pytest

from kubedevice.cel import Read, comparison
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from tests.cel.cases import DRIVER, expand

X, MEMORY, GI = Read("attributes", DRIVER, "x"), Read("capacity", DRIVER, "memory"), Quantity.parse("1Gi")
SHAPES = {
    "device.driver == 'a'": (Read("driver"), "==", "a"),
    "($A['x'] != -1)": (X, "!=", -1),
    "4 > $A.x": (X, "<", 4),
    "$A.x": (X, "==", True),
    "!$A.x": (X, "==", False),
    "$A.x == false": (X, "==", False),
    "!($A.x < 0)": (X, ">=", 0),
    "$A.x in ['a', 'b']": (X, "in", ("a", "b")),
    "!($A.x in [1])": (X, "not in", (1,)),
    "$A.x == 1 || $A.x == 2 || $A.x in [3]": (X, "in", (1, 2, 3)),
    "$A.x.includes('a')": (X, "includes", "a"),
    "$A.x.isLessThan(semver('v1.2', true))": (X, "<", Version("1.2.0")),
    "$C.memory == quantity('1Gi')": (MEMORY, "==", GI),
    "$C.memory.isGreaterThan(quantity('1Gi'))": (MEMORY, ">", GI),
    "!$C.memory.isLessThan(quantity('1Gi'))": (MEMORY, ">=", GI),
    "$C.memory.compareTo(quantity('1Gi')) >= 0": (MEMORY, ">=", GI),
    "$C.memory.compareTo(quantity('1Gi')) == -1": (MEMORY, "<", GI),
    "0 <= quantity('1Gi').compareTo($C.memory)": (MEMORY, "<=", GI),
    "$C.memory.compareTo(quantity('1Gi')) > 5": None,
    "$C.memory == quantity('1K')": None,
    "$A.x == $A.y": None,
    "$A.x == 1 || $A.y == 1": None,
    "$A.x == 1 && $A.x == 2": None,
    "$A.x in [$A.y]": None,
    "$A.x[0] == 1": None,
    "$A.size() == 1": None,
    "$A.x ==": None,
}


@pytest.mark.parametrize("expression", SHAPES)
def test_shape(expression):
    assert comparison(expand(expression)) == SHAPES[expression]
