import pytest

from kubedevice.manifests.yaml_documents import needs_quotes, resolve
from tests.model.spellings import SCALARS


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_meaning(text, value):
    assert repr(resolve(text)) == repr(value)
    assert needs_quotes(text) is (value != text)


@pytest.mark.parametrize("text", [".inf", "-.Inf", ".nan"])
def test_numbers_that_json_lacks(text):
    assert needs_quotes(text)
    with pytest.raises(ValueError, match="put it in quotes"):
        resolve(text)
