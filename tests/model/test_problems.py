import pytest

from kubedevice.model.problems import MapKey, did_you_mean, quoted, required


def test_path():
    assert str(required((MapKey("a.b"), "c")).under("spec", 0)) == "spec[0][a.b].c: Required value"


def test_a_quoted_value_is_short_and_shows_control_characters():
    assert quoted("a\x1b\n") == r'"a\u001b\n"'
    assert len(quoted("a" * 1000)) == 100


@pytest.mark.parametrize(
    ("word", "hint"), [("NODENAME", '; did you mean "nodeName"?'), ("drvier", '; did you mean "driver"?'), ("x", "")]
)
def test_did_you_mean(word, hint):
    assert did_you_mean(word, ["driver", "nodeName"]) == hint
