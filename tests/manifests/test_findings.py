import pytest

from kubedevice.manifests.findings import find_lines

YAML = "a: 0\n---\nb:\n  - x\n  - c: '[{'\n    d: 1\n    d: 2\n"
JSON = '{"a": 0}\n{\n"b": [\n"x",\n{"\\u0063": "[{\\"",\n"d": 1,\n"d": 2}]}'
LINES = {
    (0, "a"): 1,
    (1, "b"): 3,
    (1, "b", 0): 4,
    (1, "b", 1, "c"): 5,
    (1, "b", 1, "d"): 7,
    (1, "b", 1, "absent", 0): 5,
}


@pytest.mark.parametrize(("text", "is_json"), [(YAML, False), (JSON, True)], ids=["YAML", "JSON"])
def test_lines_together_and_one_by_one(text, is_json):
    assert find_lines(text, is_json, LINES) == LINES
    assert {path: find_lines(text, is_json, [path])[path] for path in LINES} == LINES
