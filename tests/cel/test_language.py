import pytest

from tests.cel.cases import DIFFERENCES, FAILING, FALSE, REFUSED, TRUE
from tests.cel.outcomes import outcome


@pytest.mark.parametrize("name", TRUE)
def test_matches(name):
    assert outcome(TRUE[name]) == ("true", "")


@pytest.mark.parametrize("name", FALSE)
def test_does_not_match(name):
    assert outcome(FALSE[name]) == ("false", "")


@pytest.mark.parametrize("name", FAILING)
def test_fails_on_the_device(name):
    expression, cause = FAILING[name]
    verdict, message = outcome(expression)
    assert verdict == "error", message
    assert cause in message


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_in_silence(name, capfd):
    expression, cause = REFUSED[name]
    verdict, message = outcome(expression)
    assert verdict == "refused", message
    assert cause in message
    assert "\n" not in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", DIFFERENCES)
def test_differs_from_kubernetes_as_documented(name):
    assert outcome(DIFFERENCES[name].expression)[0] == DIFFERENCES[name].ours


def test_list_attributes():
    device = {"attributes": {"numa": {"ints": [0, 1]}, "apis": {"versions": ["1.0.0"]}, "tags": {"strings": ["a"]}}}
    expression = "$A.numa.includes(1) && !$A.numa.includes(true) && $A.apis.includes(semver('1.0.0')) && 'a' in $A.tags"
    assert outcome(f"{expression} && $A.numa.all(n, n < 2) && $A.numa.sum() == 1", device) == ("true", "")


def test_shared_device():
    assert outcome("device.allowMultipleAllocations", {"allowMultipleAllocations": True}) == ("true", "")
