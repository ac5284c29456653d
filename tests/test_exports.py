"""The public names of the root package."""

import ast
import subprocess
import sys
from pathlib import Path

import kubedevice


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
