import pytest

from kubedevice.drivers.host import flags, from_plugin_flags
from kubedevice.model.problems import InputError

FUSE = "{name: fuse, groups: [{count: 2, paths: [{path: /dev/fuse}]}]}"
FILE = f"domain: file.example\nLog-Level: warn\nlisten: ':1'\ndevices: [{FUSE}]"


@pytest.fixture(autouse=True)
def directories(tmp_path, monkeypatch):
    directories = tmp_path / "etc", tmp_path / "working"
    for each in directories:
        each.mkdir()
    monkeypatch.setattr(flags, "CONFIG_DIRECTORIES", directories)
    return directories


@pytest.mark.parametrize(
    ("given", "environ", "resource"),
    [
        ({"devices": [FUSE]}, {}, "devic.es/fuse"),
        ({"config_text": FILE}, {"DOMAIN": ""}, "file.example/fuse"),
        ({"config_text": FILE}, {"DOMAIN": "env.example"}, "env.example/fuse"),
        ({"config_text": FILE, "domain": "squat.ai"}, {"DOMAIN": "env.example"}, "squat.ai/fuse"),
        (
            {"config_text": FILE.replace("2", "-2"), "devices": [FUSE.replace("e: fuse", "e: f2")]},
            {},
            "file.example/f2",
        ),
    ],
)
def test_a_flag_beats_the_environment_which_beats_the_file(given, environ, resource):
    assert from_plugin_flags(**given, environ=environ).driver.plugin_resources() == [resource]


def test_the_other_settings_are_passed_on():
    options = from_plugin_flags(config_text=FILE, environ={"LISTEN": ":2"})
    assert (options.plugin_directory, options.log_level, options.listen) == (None, "warn", ":2")


def test_the_default_places_are_tried_in_order_unless_text_is_given(directories):
    for directory in reversed(directories):
        (directory / "config.yaml").write_text(FILE.replace("file.", f"{directory.name}."))
        assert from_plugin_flags(environ={}).driver.name == f"{directory.name}.example"
    assert from_plugin_flags(devices=[FUSE], config_text="", environ={}).driver.name == "devic.es"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "no devices: pass --device"),
        ({"config": "absent.yaml", "devices": [FUSE]}, "absent.yaml: cannot read"),
        ({"devices": [FUSE, "name: it\ngroups: 3"]}, "--device #2:2: groups: expected a list"),
        ({"devices": [FUSE, FUSE]}, "--device #2:1: name: .* earlier entry"),
        ({"devices": [""]}, "--device #1: name: is required"),
        ({"devices": [FUSE], "domain": "a_b"}, 'the domain "a_b" must be'),
        ({"config_text": FILE.replace("warn", "loud")}, "config.yaml:2: Log-Level: "),
    ],
)
def test_mistakes(given, message):
    with pytest.raises(InputError, match=message):
        from_plugin_flags(**given, environ={})


@pytest.mark.parametrize(
    ("written", "in_flag", "in_file"),
    [
        ("'2838'", "2838", "2838"),
        ("EA60", "ea60", "ea60"),
        ("0001", "0001", "0001"),
        ("2838", "2838", "0b16"),
        ("0403", "0259", "0103"),
        ("0x1a86", "6790", "1a86"),
    ],
)
def test_a_bare_usb_id_is_read_as_before_with_a_warning_if_that_surprises(caplog, written, in_flag, in_file):
    entry = f"{{name: it, groups: [{{usb: [{{vendor: abcd, product: {written}}}]}}]}}"
    for given, expected in (({"devices": [entry]}, in_flag), ({"config_text": f"devices: [{entry}]"}, in_file)):
        caplog.clear()
        [match] = from_plugin_flags(**given, environ={}).driver.config.devices[0].groups[0].usb
        assert match.product == expected
        assert (f'is read as the id "{expected}"' in caplog.text) == (expected not in written.lower())


def test_what_ran_before_still_starts(caplog):
    sloppy = "{name: it, count: 2, groups: [{}, {cuont: 2, usb: [{vendor: 1209, product: 000F, serial: '01'}]}]}"
    mount = "{name: m1, groups: [{anyUser: true, paths: [{path: /a*, type: Mount, readOnly: true, limit: 2}]}]}"
    pci = "{name: p1, groups: [{pci: [{vendor: '8086', class: '03'}]}]}"
    options = from_plugin_flags(devices=[sloppy, mount, pci], domain="squat.ai", environ={})
    assert 'groups[1].cuont: unknown key; did you mean "count"?' in caplog.text
    assert [each.name for each in options.driver.config.devices] == ["it", "m1", "p1"]


@pytest.mark.parametrize(
    ("keys", "skipped"),
    [("readOnly: true", "readOnly"), ("type: Mount, permissions: r", "permissions"), ("permissions: r", None)],
)
def test_a_restriction_that_does_not_apply_is_warned_of(caplog, keys, skipped):
    from_plugin_flags(config_text=f"devices:\n- {{name: ab, groups: [{{paths: [{{path: /a, {keys}}}]}}]}}", environ={})
    assert bool(caplog.text) == bool(skipped)
    assert not skipped or ("config.yaml:2" in caplog.text and f"paths[0].{skipped}: is skipped" in caplog.text)
