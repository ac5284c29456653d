"""The public Python names, and the manual that lists them."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import kubedevice

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
USER_PAGES = [page for page in PAGES if page.parent.name != "internals"]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


def listed_names() -> dict[str, list[str]]:
    """Reads the page of public names: each module has a heading, and a table with names in its first column."""
    page = (ROOT / "docs/reference/python-api.md").read_text()
    return {
        module: [
            name for cell in re.findall(r"^\|(.*?)\|", section, re.MULTILINE) for name in re.findall("`(.*?)`", cell)
        ]
        for module, section in re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)
    }


PUBLIC = listed_names()


def internal_names(program: str) -> list[str]:
    """Returns what a program imports or reads from kubedevice that is not on the list."""
    used = []
    for node in ast.walk(ast.parse(program)):
        if isinstance(node, ast.Import):
            used += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            used += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in PUBLIC:
            used.append(ast.unparse(node))
    public = {*PUBLIC, *(f"{module}.{name}" for module in PUBLIC for name in PUBLIC[module])}
    return [name for name in used if name.partition(".")[0] == "kubedevice" and name not in public]


def prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\((\S+?)\)", prose(page)) if "://" not in link]


def anchors(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def relative(path: Path) -> str:
    return str(path.relative_to(ROOT))


def test_type_checkers_see_the_names_that_exist_at_run_time():
    tree = ast.parse(Path(kubedevice.__file__).read_text())
    declared = {
        alias.asname: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    assert declared == {name: getattr(kubedevice, name).__module__ for name in kubedevice.__all__}


def test_importing_the_package_loads_none_of_its_parts():
    code = "import sys, kubedevice; print(*(name for name in sys.modules if name.startswith('kubedevice')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "kubedevice.system",
        "kubedevice.system.exports",
        "kubedevice",
    ]


def test_every_listed_name_imports():
    assert len(PUBLIC) == 5
    assert [
        (module, name) for module in PUBLIC for name in PUBLIC[module] if not hasattr(import_module(module), name)
    ] == []


@pytest.mark.parametrize("module", ["kubedevice", "kubedevice.testing"])
def test_the_list_agrees_with_what_a_package_exports(module):
    assert sorted(PUBLIC[module]) == sorted(import_module(module).__all__)


@pytest.mark.parametrize("path", USER_PAGES + EXAMPLES, ids=relative)
def test_users_are_shown_only_public_names(path):
    text = path.read_text()
    programs = [text] if path.suffix == ".py" else re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert [name for program in programs for name in internal_names(program)] == []


@pytest.mark.parametrize(
    ("program", "internal"),
    [
        ("from kubedevice import Driver", []),
        ("from kubedevice.kube import config_maps, connect", []),
        ("import kubedevice.testing; kubedevice.testing.Cluster().kubeconfig", []),
        ("from kubedevice.kube import Informer", ["kubedevice.kube.Informer"]),
        ("import kubedevice.cel", ["kubedevice.cel"]),
        ("import kubedevice; kubedevice.cel", ["kubedevice.cel"]),
    ],
)
def test_internal_names_are_noticed(program, internal):
    assert internal_names(program) == internal


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_links_resolve(page):
    broken = []
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert [relative(page) for page in PAGES if page not in linked] == ["README.md"]
