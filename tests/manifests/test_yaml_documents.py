import pytest

from kubedevice.manifests.files import SyntaxProblem
from kubedevice.manifests.yaml_documents import load_yaml, needs_quotes, resolve
from tests.model.spellings import DOCUMENTS, SCALARS


def load(text):
    return load_yaml(text, lambda *_: None)


def doubling(levels, shape="[*a{0}, *a{0}]"):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {shape.format(n)}\n" for n in range(levels))


@pytest.mark.parametrize(("text", "value"), DOCUMENTS.values(), ids=DOCUMENTS)
def test_meaning(text, value):
    assert load(text) == [value]


def test_empty_documents_keep_their_place():
    assert load("---\n# nothing\n---\na: 1\n...\n---\n") == [None, {"a": 1}, None]


def test_a_repeated_key_is_a_warning():
    seen = []
    load_yaml("a: 1\nb: 2\na: 3\n", lambda *warning: seen.append(warning))
    assert seen == [(3, 'the key "a" appears twice; the later value counts')]


REFUSED = {
    "tab": ("a:\n\tb: 1\n", 2, "not tabs"),
    "no-break space": ("a:\xa0b\nc: d\n", 2, "no-break spaces"),
    "fence": ("```yaml\na: 1\n```\n", 1, "Markdown fence"),
    "comment of another language": ('// note\n{\n"a": 1}\n', 3, "starts with `#`"),
    "template": ("a: 1\nb: {{ .Values.b }}\n", 2, "render it first"),
    "open quote": ('a: "b\nc: d\n', 3, "from line 1"),
    "control character": ("é: 1\nb: \x07\n", 2, "not YAML text"),
    "missing separator": ("kind: A\nkind: B\n", 2, "`---` line missing"),
    "infinity": ("a: 1\nb: .inf\n", 2, "put it in quotes"),
    "list as a key": ("[a]: 1\n", 1, "a mapping key must be"),
    "merge of a scalar": ("<<: 1\n", 1, "needs a mapping"),
    "binary that is no text": ("a: !!binary /w==\n", 1, "UTF-8"),
    "cycle": ("a: &a\n  b: *a\n", 2, "no complete anchor"),
    "anchor of another document": ("&a 1\n---\n*a\n", 3, "no complete anchor"),
    "alias bomb": (doubling(60), 18, "aliases expand"),
    "merge bomb": (doubling(60, "{{<<: [*a{0}, *a{0}]}}"), 18, "aliases expand"),
    "a long string many times": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]\n", 1, "aliases expand"),
    "nesting of 101": ("[" * 101 + "]" * 101, 1, "nested deeper"),
    "nesting through an alias": (f"- &a {'[' * 99}{']' * 99}\n- [*a]\n", 2, "nested deeper"),
}


@pytest.mark.parametrize(("text", "line", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused(text, line, cause):
    with pytest.raises(SyntaxProblem, match=cause) as caught:
        load(text)
    assert caught.value.line == line


def test_aliases_within_either_limit_pass():
    assert len(load(doubling(15))[0]) == 16
    assert len(load(f"a: &a [{'1,' * 20_000}]\nb: [{'*a,' * 60}]")[0]["b"]) == 60


def test_many_small_bombs_count_together():
    with pytest.raises(SyntaxProblem, match="aliases expand"):
        load("---\n".join([doubling(15)] * 10))


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_meaning_of_scalars(text, value):
    assert repr(resolve(text)) == repr(value)
    assert needs_quotes(text) is (value != text)


@pytest.mark.parametrize("text", [".inf", "-.Inf", ".nan"])
def test_numbers_that_json_lacks(text):
    assert needs_quotes(text)
    with pytest.raises(ValueError, match="put it in quotes"):
        resolve(text)
