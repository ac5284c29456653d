import json

import pytest

from kubedevice.manifests.documents import load_documents
from kubedevice.manifests.files import InputFile, SyntaxProblem


def load(text, name="in"):
    return load_documents(InputFile(name, text), pytest.fail)


@pytest.mark.parametrize(
    ("text", "documents", "is_json"),
    [
        ("", [], False),
        ("a: 1", [{"a": 1}], False),
        (' {"a": "\\/"}', [{"a": "/"}], True),
        ('{"a": 1}\n{"a": 2}{}', [{"a": 1}, {"a": 2}, {}], True),
        ('{\n  a: "b", # KYAML\n}', [{"a": "b"}], False),
        ('{"a": 1}\n---\n{"a": 2}', [{"a": 1}, {"a": 2}], False),
    ],
)
def test_format(text, documents, is_json):
    assert load(text) == (documents, is_json)


def nested(depth, inside="1"):
    return '{"a":\n' * depth + inside + "}" * depth


@pytest.mark.parametrize("inside", ["", "[" * 200, '"[[', "\\", '\\"{{', "]]"], ids=range(6))
def test_nesting_counts_no_bracket_in_a_string(inside):
    text = nested(99, json.dumps([inside, inside]))
    assert load(text)[0] == [json.loads(text)]
    with pytest.raises(SyntaxProblem, match="nested deeper"):
        load(nested(99, json.dumps([inside, [], inside])))


REFUSED = {
    "missing comma": ('{\n"a": 1\n"b": 2}', 3, "invalid JSON"),
    "cut short": ('{\n"a": [1,', 2, "invalid JSON"),
    "broken KYAML": ("{\na: 1,\nb: ]\n}", 3, "invalid YAML"),
    "nesting of 101": (nested(101), 101, "nested deeper"),
    "nesting past the stack": (nested(100_000), 101, "nested deeper"),
    "brackets that never close": ("[" * 100_000, 1, "nested deeper"),
    "nesting in a List": (f'{{"apiVersion": "v1", "kind": "List", "items": [{nested(99)}]}}', 99, "nested deeper"),
}


@pytest.mark.parametrize(("text", "line", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused(text, line, cause):
    with pytest.raises(SyntaxProblem, match=cause) as caught:
        load(text, "in.json" if cause == "invalid JSON" else "in")
    assert caught.value.line == line
