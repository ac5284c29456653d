import os
import subprocess

import pytest

from kubedevice.cdi.runtimes import Runtime, configured_cdi, link_check
from kubedevice.cdi.spec import NetDevice

OLD, NEW = "containerd://1.7.24", "containerd://2.1.0"
CRI, CRI_3 = '[plugins."io.containerd.grpc.v1.cri"]\n', "[plugins.'io.containerd.cri.v1.runtime']\n"
ON, OFF = "enable_cdi = true\n", "enable_cdi = false\n"
V2, IMPORTING = "version = 2\n", 'version = 2\nimports = ["conf.d/*.toml"]\n'

# name: the runtime, its config, a file in conf.d, and whether CDI is on
CASES = {
    "on": (OLD, V2 + CRI + ON, None, True),
    "off": (OLD, V2 + CRI + OFF, None, False),
    "left out": (OLD, V2 + CRI, None, False),
    "in a comment": (OLD, f"{V2}{CRI}# {ON}", None, False),
    "in the wrong table": (OLD, f'{V2}[plugins."io.containerd.grpc.v1.cri".containerd]\n{ON}', None, False),
    "in a table that version 1 does not read": (OLD, CRI + ON, None, False),
    "version 1": (OLD, f"[plugins.cri]\n{ON}", None, True),
    "saved on Windows": (OLD, "\ufeff" + (V2 + CRI + ON).replace("\n", "\r\n"), None, True),
    "imported": (OLD, IMPORTING + CRI + OFF, CRI + ON, True),
    "1.7 replaces the table": (OLD, IMPORTING + CRI + ON, CRI + "sandbox_image = 'x'", False),
    "an import of other plugins": (OLD, IMPORTING + CRI + ON, "[plugins.other]", True),
    "an import that imports us": (OLD, IMPORTING + CRI + ON, 'imports = ["../config.toml"]', True),
    "no import yet": (OLD, IMPORTING + CRI + ON, None, True),
    "an import out of sight": (OLD, f'{V2}imports = ["/no/such/*.toml"]\n', None, None),
    "Docker's containerd": (OLD, 'disabled_plugins = ["cri"]', None, None),
    "no file": (OLD, None, None, None),
    "no TOML": (OLD, "[[", None, None),
    "2 by default": (NEW, V2 + CRI, None, True),
    "2 with an old config": (NEW, V2 + CRI + OFF, None, False),
    "2 merges the table": (NEW, IMPORTING + CRI_3 + OFF, CRI_3 + "x = 1", False),
    "an unknown release": ("", V2 + CRI, None, None),
    "an unknown release, off": ("", V2 + CRI + OFF, None, False),
}


@pytest.mark.parametrize(("runtime", "config", "imported", "is_on"), CASES.values(), ids=CASES)
def test_containerds_config_is_read_as_containerd_does(tmp_path, runtime, config, imported, is_on):
    for name, text in (("config.toml", config), ("conf.d/99.toml", imported)):
        if text is not None:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
    assert configured_cdi(tmp_path / "config.toml", Runtime.parse(runtime)) is is_on


@pytest.mark.parametrize(
    ("text", "upgrade", "by_default"),
    [
        ("containerd://1.6.33", "1.7", False),
        ("containerd://v1.7.23-k3s2", "", False),
        ("containerd://2.0.0", "", True),
        ("cri-o://1.31.2", "", True),
        ("docker://27.3.1", "", False),
        ("other://1.0", "", None),
        ("containerd://Unknown", "", None),
    ],
)
def test_what_a_release_does_by_itself(text, upgrade, by_default):
    assert (Runtime.parse(text).needs_upgrade_to, Runtime.parse(text).has_cdi_by_default) == (upgrade, by_default)


@pytest.mark.skipif(not os.path.exists("/sys/class/net/lo"), reason="needs Linux's sysfs")
@pytest.mark.parametrize(("name", "is_on_host"), [("lo", True), ("moved0", False), ("l*", False), ('"`exit`', False)])
def test_the_link_check_fails_while_the_link_is_on_the_host(name, is_on_host):
    hook = link_check(NetDevice(name, "net1"))
    done = subprocess.run(hook.args, executable=hook.path, env={}, capture_output=True, text=True, check=False)
    assert (done.returncode, "needs runc 1.4" in done.stderr) == (int(is_on_host), is_on_host)
