import pytest
import yaml

from kubedevice.manifests.yaml_documents import load_yaml
from kubedevice.manifests.yaml_writer import dump_yaml
from tests.model.spellings import SCALARS

STRINGS = [*SCALARS, "", " a ", "a: b", "a #b", "<<", ".inf", "two\nlines\n", "\x1b", "é"]


@pytest.mark.parametrize("value", [STRINGS, dict.fromkeys(STRINGS, 1), list(SCALARS.values())])
def test_read_back_by_us_and_by_pyyaml(value):
    text = dump_yaml(value)
    assert load_yaml(text, pytest.fail) == [value]
    assert yaml.safe_load(text) == value


def test_order_is_kept_and_nothing_is_aliased_or_folded():
    shared = ["word " * 50 + "é"]
    assert dump_yaml({"b": shared, "a": shared}) == f"b:\n- {shared[0]}\na:\n- {shared[0]}\n"
