import pytest

from kubedevice.cli.render.usage_csv import as_text

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1", "'quoted"]
VALUES = ["007", "1e5", "2026-01-02", "1-2", ".5", "10.0.0.1", "true", "FALSE", "mar-1", "sept2", "June-2026", "dec.1"]


@pytest.mark.parametrize("name", FORMULAS + VALUES)
def test_what_a_spreadsheet_would_run_or_convert_is_marked_as_text(name):
    assert as_text(name) == f"'{name}"


@pytest.mark.parametrize("name", ["", "team-a", "node-007", "marketing-1", "decoder-0", "may", "truest", "<none>"])
def test_other_names_are_left_alone(name):
    assert as_text(name) == name


@pytest.mark.parametrize(("name", "cell"), [("\t=1", "'\\t=1"), ("a\r\n=1", "a\\r\\n=1"), ("a;=1", "a;'=1")])
def test_a_name_cannot_begin_another_cell(name, cell):
    assert as_text(name) == cell
