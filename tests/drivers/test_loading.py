import re
import sys

import pytest

from kubedevice.drivers.loading import construct_driver, device_classes, extended_resources, load, load_controller
from kubedevice.drivers.lookup import find_classes
from kubedevice.drivers.options import parse_options
from kubedevice.model.problems import InputError

HEAD = "from kubedevice import Driver\n"
METHODS = "    def discover(self): return []\n    def prepare(self, grant): pass\n"
GOOD = f"{HEAD}class Good(Driver):\n    name = 'good.example.com'\n{METHODS}"
WITH_OPTIONS = f"""{GOOD}
    def __init__(self, path, *, a_count: int = 0, ratio: float | None = None, on: bool = True, guessed=1):
        self.got = path, a_count, ratio, on, guessed
"""


def load_driver(spec, options):
    return construct_driver(spec, find_classes(spec), options)


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "path_hooks", list(sys.path_hooks))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


def test_a_file_with_siblings_and_dataclasses_leaves_no_bytecode(tmp_path):
    (tmp_path / "d" / "loading_parts").mkdir(parents=True)
    (tmp_path / "d" / "loading_parts" / "base.py").write_text(GOOD)
    (tmp_path / "d" / "json.py").write_text(
        "from __future__ import annotations\nimport dataclasses, json\nfrom loading_parts.base import Good\n"
        "@dataclasses.dataclass\nclass Mine(Good):\n    size: int | None = json.loads('1')\n"
    )
    driver = load_driver("d/json.py", {"size": "3"})
    assert (type(driver).__name__, driver.size) == ("Mine", 3)
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize("spec", ["loading_two:Other", "loading_two.py:Other"])
def test_a_class_chosen_by_name(tmp_path, spec):
    (tmp_path / "loading_two.py").write_text(f"{GOOD}class Other(Good): pass")
    assert type(load_driver(spec, {})).__name__ == "Other"
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_nameless_base_is_not_a_rival(tmp_path):
    (tmp_path / "d.py").write_text(f"{HEAD}class Base(Driver):\n{METHODS}class Real(Base):\n    name = 'real'")
    assert load_driver("d.py", {}).name == "real"


def test_options_are_converted(tmp_path):
    (tmp_path / "d.py").write_text(WITH_OPTIONS)
    options = parse_options(["path=a=1", "a-count=2", "ratio=.5", "on=False", "guessed=7"])
    assert load_driver("d.py", options).got == ("a=1", 2, 0.5, False, 7)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("\ndef (", [], "d.py:2: SyntaxError: invalid syntax"),
        ("\n\nimport loading_absent", [], "d.py:3: importing the driver raised ModuleNotFoundError: No module named"),
        ("import json\njson.loads('')", [], "d.py:2: importing the driver raised JSONDecodeError"),
        ("import sys\nsys.exit('no card')", [], "d.py:2: importing the driver raised SystemExit: no card"),
        (f"{GOOD}    def __init__(self): 1 / 0", [], "d.py:6: Good() raised ZeroDivisionError"),
        (HEAD, [], "d.py defines no subclass of kubedevice.Driver"),
        (f"{GOOD}class Other(Good): pass", [], "several drivers: Good (d.py:2), Other (d.py:6)"),
        (f"{HEAD}class D(Driver):\n{METHODS}", [], "d.py:2: D needs a name"),
        (GOOD.replace("good.example", "a_b"), [], "d.py:2: Good has the name 'a_b.com', which must be a DNS name"),
        (GOOD.replace("discover", "find"), [], "needs a discover() method"),
        (GOOD.replace("prepare", "ready"), [], "needs a prepare() or prepare_claim() method"),
        (GOOD, ["x=1"], "Good has no option 'x': it takes none"),
        (GOOD, ["x"], "is not of the form KEY=VALUE"),
        (WITH_OPTIONS, [], "needs --driver-option path=VALUE"),
        (WITH_OPTIONS, ["ration=1"], 'did you mean "ratio"?'),
        (WITH_OPTIONS, ["a-count=two"], "needs a whole number for the option a-count, not 'two'"),
        (WITH_OPTIONS, ["on=perhaps"], "needs true or false"),
    ],
)
def test_a_bad_driver_file(tmp_path, source, options, message):
    (tmp_path / "d.py").write_text(source)
    with pytest.raises(InputError, match=re.escape(message)):
        load_driver("d.py", parse_options(options))


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("absent.py", {}, "absent.py: no such driver file"),
        ("fakes", {}, 'nvidia, a .yaml or .py file, or module:Class; did you mean "fake"?'),
        ("loading_absent:D", {}, "loading_absent: importing the driver raised ModuleNotFoundError"),
        (
            "json:JSONDecoder",
            {},
            "json has no subclass of kubedevice.Driver or kubedevice.Controller named JSONDecoder",
        ),
        (
            "fake",
            {"gpus": "1"},
            "the driver fake has no option 'gpus': its options are num_devices, partitions, shared",
        ),
        ("fake", {"num-devices": "-1"}, "fake: num_devices and partitions cannot be negative"),
    ],
)
def test_a_bad_spec(spec, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_driver(spec, options)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("health_interval = '10s'", "health_interval '10s', which must be a number of seconds"),
        ("health_interval = 0", "above 0"),
        ("health_hold_down = None", "health_hold_down None"),
        ("def __init__(self): self.health = {}", r"hides the method health\(\)"),
    ],
)
def test_a_setting_of_the_wrong_kind(tmp_path, line, complaint):
    (tmp_path / "d.py").write_text(f"{GOOD}    {line}\n")
    with pytest.raises(InputError, match=complaint):
        load_driver("d.py", {})


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("def unprepar(self, grant): pass", "unprepare"),
        ("def preStart(self, grants): pass", "pre_start"),
        ("health_intervall = 3", "health_interval"),
        ("def prepared(self): pass", None),
        ("healthy = True", None),
        ("def reset(self): pass", None),
    ],
)
def test_a_name_that_is_almost_a_hooks_is_warned_of(tmp_path, caplog, line, meant):
    (tmp_path / "d.py").write_text(f"{GOOD}    {line}\n")
    load_driver("d.py", {})
    assert re.findall(r"did you mean (\w+)", caplog.text) == ([meant] if meant else [])


CONTROLLER = """from kubedevice import Controller, Driver
class Fabric(Controller):
    name = 'good.example.com'
    def __init__(self, url='', port: int = 0): self.got = url, port
    def discover(self): return []
"""
BOTH = f"""{CONTROLLER}class Node(Driver):
    name = 'good.example.com'
    def __init__(self, root='', port: int = 0): self.got = root, port
    def prepare(self, grant): pass
"""


@pytest.mark.parametrize(
    ("source", "spec", "expected"),
    [
        (BOTH, "d.py", ["Node", "Fabric"]),
        (BOTH, "d.py:Node", ["Node", "Fabric"]),
        (BOTH, "d.py:Fabric", ["Node", "Fabric"]),
        (CONTROLLER, "d.py", ["Fabric"]),
        (f"{BOTH}class Mock(Fabric): pass", "d.py:Mock", ["Node", "Mock"]),
        (f"{BOTH}class Other(Fabric): name = 'other'", "d.py:Node", ["Node", "Fabric"]),
        (f"{BOTH}class Other(Fabric): name = 'other'", "d.py:Other", ["Other"]),
    ],
)
def test_a_driver_and_a_controller_find_each_other_by_name(tmp_path, source, spec, expected):
    (tmp_path / "d.py").write_text(source)
    assert [type(each).__name__ for each in load(spec, {}).parts] == expected


def test_each_constructor_gets_its_options_and_each_side_constructs_only_its_own(tmp_path):
    (tmp_path / "d.py").write_text(BOTH)
    assert [each.got for each in load("d.py", {"url": "u", "root": "r", "port": "1"}).parts] == [("r", 1), ("u", 1)]
    (tmp_path / "e.py").write_text(BOTH.replace("self.got = url, port", "1 / 0"))
    assert load_driver("e.py", {"url": "u"}).got == ("", 0)
    (tmp_path / "f.py").write_text(BOTH.replace("self.got = root, port", "1 / 0"))
    assert load_controller("f.py", {"root": "r"}).got == ("", 0)


@pytest.mark.parametrize(
    ("loader", "source", "options", "message"),
    [
        (load_driver, BOTH.replace("good", "god", 1), {}, "named 'good.example.com' and the controller 'god.example"),
        (load, BOTH.replace("self.got = url, port", "self.name = 'late'"), {}, "and the controller 'late'"),
        (load, f"{BOTH}class Mock(Fabric): pass", {}, "several controllers: Fabric (d.py:2), Mock (d.py:10). Choose"),
        (load_driver, BOTH, {"urll": "u"}, "no option 'urll': its options are root, port, url; did you mean \"url\"?"),
        (load, BOTH.replace("url=''", "url"), {}, "d.py:2: Fabric needs --driver-option url=VALUE"),
        (load, CONTROLLER.replace("discover", "discovr"), {}, "Fabric needs a discover() method; is discovr a typo?"),
        (load, f"{CONTROLLER}    bind = un_bind = lambda *_: None", {}, "no unbind(); is un_bind a typo?"),
        (load_driver, CONTROLLER, {}, "d.py has a controller, but no driver for a node"),
        (load_controller, GOOD, {}, "d.py has a driver, but no subclass of kubedevice.Controller"),
    ],
)
def test_a_bad_file_with_a_controller(tmp_path, loader, source, options, message):
    (tmp_path / "d.py").write_text(source)
    with pytest.raises(InputError, match=re.escape(message)):
        loader("d.py", options)


def test_classes_may_come_from_either_side_but_must_agree(tmp_path):
    (tmp_path / "d.py").write_text(BOTH)
    driver, controller = parts = load("d.py", {}).parts
    assert list(device_classes("d.py", *parts)) == ["good.example.com"]
    controller.device_classes = lambda: {"far": "true"}
    driver.extended_resources = lambda: {"far": "example.com/far"}
    assert device_classes("d.py", *parts) == {"far": "true"}
    assert extended_resources("d.py", *parts) == {"far": "example.com/far"}
    driver.device_classes = lambda: {"near": "true"}
    assert sorted(device_classes("d.py", *parts)) == ["far", "near"]
    driver.device_classes = lambda: {"far": "false"}
    with pytest.raises(InputError, match="disagree on far"):
        device_classes("d.py", *parts)
