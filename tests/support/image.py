"""An image of the kubedevice that these tests import, made inside tools/realcluster from what is installed."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import kubedevice

IMAGE = "localhost/kubedevice:latest"
_PACKAGES = Path("/usr/local/lib/kubedevice")
_TOOLS = ("ip", "nsenter")
_UNUSED = {"test", "site-packages", "idlelib", "tkinter", "ensurepip", "lib2to3"}


@cache
def import_image():
    """Once for each cluster. It has busybox too, for `kubectl exec`."""
    ctr = ["ctr", "-n", "k8s.io", "images"]
    if IMAGE in subprocess.check_output([*ctr, "list", "-q"], text=True).split():
        return
    with tempfile.TemporaryDirectory(dir="/run") as directory:
        layer = Path(directory, "layer.tar")
        _write_layer(layer)
        with layer.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        config = {
            "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
            "os": "linux",
            "config": {"Env": ["PATH=/busybox", f"PYTHONPATH={_PACKAGES}"], "Entrypoint": ["kubedevice", "serve"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
        for name, content in (("config.json", config), ("manifest.json", manifest)):
            Path(directory, name).write_text(json.dumps(content))
        with subprocess.Popen(["tar", "-C", directory, "-c", "."], stdout=subprocess.PIPE) as archive:
            subprocess.run([*ctr, "import", "-"], stdin=archive.stdout, stdout=subprocess.DEVNULL, check=True)


def _write_layer(path):
    python, busybox = Path(sys.executable).resolve(), shutil.which("busybox")
    # The network example needs more than busybox's own. Its shell still takes those.
    tools = {Path("/busybox", each): Path(shutil.which(each)) for each in _TOOLS}
    files = {python: python, **_standard_library(), **_packages(), **tools}
    binaries = [python, *tools.values(), *(each for each in files.values() if ".so" in each.suffixes)]
    needed = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    libraries = {Path(each) for each in re.findall(r"(/\S+) \(0x", needed) if "site-packages" not in each}
    files |= {each: each for each in libraries} | {Path("/busybox/busybox"): busybox}
    script = f"#!{python}\nfrom kubedevice.cli import main\nmain()\n".encode()
    with tarfile.open(path, "w", dereference=True, format=tarfile.GNU_FORMAT) as layer:
        for place, source in files.items():
            layer.add(source, place)
        layer.addfile(_member("busybox/kubedevice", mode=0o755, size=len(script)), io.BytesIO(script))
        layer.addfile(_member("tmp", mode=0o1777, type=tarfile.DIRTYPE))
        layer.addfile(_member("var/run", type=tarfile.SYMTYPE, linkname="/run"))
        layer.addfile(_member("bin/sh", type=tarfile.SYMTYPE, linkname="/busybox/busybox"))
        for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox", *_TOOLS}:
            layer.addfile(_member(f"busybox/{applet}", type=tarfile.SYMTYPE, linkname="busybox"))


def _member(name, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member


def _standard_library():
    root = Path(sysconfig.get_path("stdlib"))
    tops = [each for each in root.iterdir() if each.name not in _UNUSED and not each.name.startswith("config-")]
    return {
        each: each for top in tops for each in (top, *top.rglob("*")) if each.is_file() and ".opt-" not in each.name
    }


def _packages():
    source = Path(kubedevice.__file__).parent
    files = {_PACKAGES / each.relative_to(source.parent): each for each in source.rglob("*") if each.is_file()}
    pending, seen = ["kubedevice", "nvidia-ml-py"], set()
    while pending:
        distribution = metadata.distribution(pending.pop())
        if distribution.name not in seen:
            seen.add(distribution.name)
            own = (each for each in distribution.files if each.parts[0] != ".." and each.locate().is_file())
            files |= {_PACKAGES / each: each.locate() for each in own}
            wanted = map(Requirement, distribution.requires or ())
            pending += [each.name for each in wanted if not each.marker or each.marker.evaluate({"extra": ""})]
    return files
