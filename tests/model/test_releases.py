"""The tables of releases and gates, and the rule that no other code compares release numbers."""

import ast
import re
from pathlib import Path

import pytest
from msgspec import inspect

import kubedevice
from kubedevice.model import releases
from kubedevice.model.custom_kinds import CUSTOM_KINDS
from kubedevice.model.kinds import SERVED
from kubedevice.model.releases import DRA, GATES, KUBELET_GATES, RELEASES, TAINT_RULES, TRACING, release_of

SOURCE = Path(kubedevice.__file__).parent
NUMBER = re.compile(
    r"""["']v?1\.[23]\d\b|^\(1, [23]\d\b|RELEASES\[|DEFAULT_RELEASE|^(parse_release|release_numbered)\("""
)
RELEASE = re.compile(r"^(?!len\().*(release|releases|minor|release_of)(\(.*\))?\)?$", re.IGNORECASE)
ORDER = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
# These compare a semantic version in CEL, a container runtime's version, or a device node's minor number.
OTHER_NUMBERS = ("cel/library/versions.py", "cdi/runtimes.py", "drivers/nvidia/")


def has_number(node):
    return any(isinstance(each, ast.Constant) and type(each.value) is int for each in ast.walk(node))


def compares_releases(operands, is_ordering):
    texts = [ast.unparse(each) for each in operands]
    if any(NUMBER.search(text) for text in texts):
        return True
    others = [each for each, text in zip(operands, texts, strict=True) if not RELEASE.search(text)]
    is_by_number = any(has_number(each) or ast.unparse(each).isupper() for each in others)
    is_by_minor = any(text.endswith("release.minor") for text in texts)
    return len(others) < len(operands) and (is_ordering or is_by_number or is_by_minor)


def comparisons(source):
    """The lines that order a release, or hold one against a number or a particular release."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left, operators, rest):
                found = compares_releases([left, *rest], any(isinstance(each, ORDER) for each in operators))
            case ast.Call(ast.Name("min" | "max"), [_, _, *_] as arguments):
                found = compares_releases(arguments, is_ordering=True)
            case ast.Match(subject):
                found = bool(RELEASE.search(ast.unparse(subject)))
            case _:
                found = False
        if found:
            yield node.lineno


def test_no_other_module_compares_release_numbers():
    sources = {str(path.relative_to(SOURCE)): path for path in SOURCE.rglob("*.py")}
    del sources["model/releases.py"]
    texts = {name: path.read_text() for name, path in sources.items() if not name.startswith(OTHER_NUMBERS)}
    assert len(texts) > 100
    assert [f"{name}:{line}" for name, text in texts.items() for line in comparisons(text)] == []


@pytest.mark.parametrize(
    ("source", "is_caught"),
    [
        ("release >= 34", True),
        ("30 == self._release", True),
        ("await client.release() == 30", True),
        ("options.release.minor < since", True),
        ("release.minor == wanted", True),
        ("release in (None, 31)", True),
        ("release != FIRST_WITH_TAINTS", True),
        ("target == RELEASES[30]", True),
        ("target is parse_release(text)", True),
        ("str(target) == '1.30'", True),
        ("version >= (1, 33)", True),
        ("max(release, 34)", True),
        ("match release.minor:\n case 30: pass", True),
        ("release.has_counters_apart", False),
        ("release is None", False),
        ("release != self.release", False),
        ("len(devices) > 32", False),
    ],
)
def test_the_scan_catches_planted_comparisons(source, is_caught):
    assert bool(list(comparisons(source))) is is_caught


def test_releases_cannot_be_ordered():
    with pytest.raises(TypeError):
        sorted(RELEASES.values())


@pytest.mark.parametrize(
    ("minor", "gate", "has", "enables", "locks", "group"),
    [
        (31, DRA, True, False, False, "AllAlpha"),
        (32, DRA, True, False, False, "AllBeta"),
        (34, DRA, True, True, False, None),
        (35, DRA, True, True, True, None),
        (33, TRACING, True, True, False, "AllBeta"),
        (34, TAINT_RULES, False, False, False, None),
        (31, releases.CONTROL_PLANE_CONTROLLER, True, False, False, "AllAlpha"),
        (32, releases.CONTROL_PLANE_CONTROLLER, False, False, False, None),
    ],
)
def test_stages(minor, gate, has, enables, locks, group):
    release = RELEASES[minor]
    assert (release.has(gate), release.enables(gate), release.locks(gate)) == (has, enables, locks)
    for switch in releases.GATE_GROUPS:
        assert release.resolve([gate], {switch: True}) == ({gate.name: True} if switch == group else {})
        assert release.resolve([gate], {gate.name: False, switch: True}) == ({gate.name: False} if has else {})


def test_the_stages_of_each_gate_are_in_order():
    assert DRA in GATES
    assert [gate.name for gate in KUBELET_GATES if list(gate.stages) != sorted(gate.stages)] == []


def test_an_unknown_release_keeps_its_number_and_behaves_as_the_nearest():
    newer, older = release_of("v1.99.2+k3s1"), release_of("v1.29.0")
    assert (str(newer), newer.has_counters_apart, newer.class_version) == ("1.99", True, "v1")
    assert (str(older), older.has_v1alpha2, older.class_version) == ("1.29", False, "")


def _has_path(shape, steps):
    if isinstance(shape, inspect.UnionType):
        return any(_has_path(each, steps) for each in shape.types)
    if not steps:
        return True
    if steps[0] == "*":
        return _has_path(getattr(shape, "item_type", None) or shape.value_type, steps[1:])
    return any(
        each.encode_name == steps[0] and _has_path(each.type, steps[1:]) for each in getattr(shape, "fields", ())
    )


def test_lint_can_see_every_gated_field_of_a_spec():
    shapes = {kind.name: inspect.type_info(kind.type) for kind in SERVED.values()}
    shapes |= {kind.resource: inspect.type_info(kind.load()) for kind in CUSTOM_KINDS if kind.module == "pod_groups"}
    paths = [(kind, path) for gate in GATES for kind, paths in gate.fields.items() for path in paths]
    assert not _has_path(shapes["Pod"], ["spec", "subdomain"])
    assert [
        each for each in paths if each[1].startswith("spec.") and not _has_path(shapes[each[0]], each[1].split("."))
    ] == []


def test_the_manual_has_each_gate_with_its_releases():
    page = (Path(__file__).parents[2] / "docs/reference/kubernetes-versions.md").read_text()
    table = page.partition("## Feature gates")[2].partition("\n## ")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines() if line[:3] == "| `"]

    def first(gate, holds):
        return next((f"1.{minor}" for minor in gate.stages if holds(releases.release_numbered(minor), gate)), "")

    questions = releases.Release.has, releases.Release.enables, releases.Release.locks
    assert rows == sorted([gate.name, *(first(gate, each) for each in questions)] for gate in GATES)
