import json

import pytest

from kubedevice.manifests.documents import ConfigSyntaxError, load_config, load_documents
from kubedevice.manifests.files import InputFile, SyntaxProblem
from kubedevice.manifests.findings import capped
from kubedevice.model.problems import required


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
    "cut short in a string": ('{\n"a": [{}],\n"b', 3, "invalid JSON: Unterminated"),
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


@pytest.mark.parametrize(
    ("text", "strict", "lines"),
    [("a: 1\na: 2", False, [2]), ('{"a": 1,\n"a": 2}', False, []), ('{"a": 1,\n"a": 2}', True, [2])],
)
def test_a_repeated_key_in_a_config_is_told_of(text, strict, lines):
    warnings = []
    assert load_config(InputFile("f", text), warnings.append, strict).documents == [{"a": 2}]
    assert [each.line for each in warnings] == lines


def test_a_config_with_bad_syntax_names_its_line():
    with pytest.raises(ConfigSyntaxError, match=r"^f:2: invalid YAML"):
        load_config(InputFile("f", "a: 1\nb: c: d"), pytest.fail)


@pytest.mark.parametrize(("count", "ending"), [(0, []), (20, []), (23, ["and 3 more"])])
def test_the_problems_of_a_config_get_lines_and_are_capped(count, ending):
    config = load_config(InputFile("f", "a: 1\n---\nb:\n" + "- {}\n" * count), pytest.fail)
    found = config.locate([required(("b", index, "c")) for index in range(count)], 1)
    assert capped(found) == [f"f:{4 + n}: b[{n}].c: Required value" for n in range(min(count, 20))] + ending
