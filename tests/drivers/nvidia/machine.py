"""A machine with NVIDIA GPUs, as far as nvml.c, sysfs and a CDI spec in nvidia-ctk's style can make one."""

import subprocess
from pathlib import Path

import yaml

from kubedevice.driver.base import attach
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.system.files import write_atomically

DRIVER_VERSION = "570.86.05"
NO_PERMISSION, NOT_LOADED, LOST, RESET_REQUIRED, MISMATCH, UNKNOWN = 4, 9, 15, 16, 18, 999
SMALL, MEDIA, LARGE = "gpu-1-mig-1g10gb-19-0", "gpu-1-mig-1g10gb-me-20-1", "gpu-1-mig-3g40gb-9-4"
_PROFILES = {
    "profile0": "19 16 1 1 0 1 0 9984 MIG 1g.10gb",
    "profile2": "9 60 3 3 0 3 0 40448 MIG 3g.40gb",
    "profile7": "20 16 1 1 0 1 1 9984 MIG 1g.10gb+me",
}


def build_library(directory, poll_ms=10):
    """It looks for events every `poll_ms`."""
    library, source = directory / "libnvidia-ml.so.1", Path(__file__).with_name("nvml.c")
    flags = "-shared", "-fPIC", f"-DPOLL_MS={poll_ms}", f"-Wl,-soname,{library.name}"
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return library


class Machine:
    """Three H100s, whose minors are not their indexes: gpu-2, gpu-0, and gpu-1 with three MIG devices."""

    def __init__(self, root, library):
        self.root, self.spec = root, root / "run/cdi/nvidia.yaml"
        for each in ("nvml", "etc/cdi", "run/cdi", "sys/bus/pci/devices", "proc/driver/nvidia-caps"):
            (root / each).mkdir(parents=True)
        self.environment = {
            "NVML_STANDIN": str(root / "nvml"),
            "LD_LIBRARY_PATH": str(library.parent),
            "KUBEDEVICE_CDI_DIRS": f"{root}/etc/cdi:{root}/run/cdi",
        }
        self._minors, self._entries = [], {}
        self._write(0, driver=DRIVER_VERSION, cuda=12080, count=0)
        for minor in (2, 0, 1):
            self.add_gpu(minor)
        self.set(1, mig="1 1", **_PROFILES)
        self.add_mig(0, gi=7, placement="19 0 1")
        self.add_mig(1, gi=8, placement="20 1 1")
        self.add_mig(3, gi=2, placement="9 4 4", attributes="60 3 3")
        self.write_spec()

    def driver(self, **options):
        driver = NvidiaGpus(**{"host_root": str(self.root)} | options)
        attach(driver, "node", self.root / "state", None)
        driver.health_interval, driver.health_hold_down = 0.2, 0.05
        return driver

    def add_gpu(self, minor):
        index, address = len(self._minors), f"0000:{0x1A + minor:x}:00.0"
        self._minors.append(minor)
        self._write(self._handle(minor), minor=minor, uuid=f"GPU-{minor}abc", bus=f"0000{address.upper()}")
        self.set(minor, name="NVIDIA H100 80GB HBM3", brand=14, architecture=9, capability="9.0", memory=81559 << 20)
        self.set(minor, mig="0 0", addressing=1, action=0, event_types=0xFF9F, events="")
        self.set(None, count=index + 1)
        (device := self.root / f"sys/devices/pci0000:1{minor}" / address).mkdir(parents=True)
        (device / "numa_node").write_text(f"{minor // 2}\n")
        (self.root / "sys/bus/pci/devices" / address).symlink_to(f"../../../devices/pci0000:1{minor}/{address}")
        self._entries[str(index)] = (f"GPU-{minor}abc", [f"/dev/nvidia{minor}"])

    def add_mig(self, slot, gi, placement, ci=0, attributes="16 1 1"):
        """To gpu-1, in place of what the slot had."""
        uuid, minors = f"MIG-{gi}c{ci}", {f"gi{gi}": 100 + 10 * gi, f"gi{gi}/ci{ci}": 101 + 10 * gi + ci}
        self._write(self._handle(1) + slot + 1, gi=gi, ci=ci, placement=placement, attributes=attributes, uuid=uuid)
        with (self.root / "proc/driver/nvidia-caps/mig-minors").open("a") as table:
            table.writelines(f"gpu1/{name}/access {minor}\n" for name, minor in minors.items())
        capabilities = [f"/dev/nvidia-caps/nvidia-cap{each}" for each in minors.values()]
        self._entries[f"2:{slot}"] = (uuid, ["/dev/nvidia1", *capabilities])

    def remove_mig(self, slot):
        self._write(self._handle(1) + slot + 1, uuid=None, gi=None)

    def set(self, gpu, **answers):
        """For the GPU of that minor, or the system. An answer of None makes the call unsupported."""
        self._write(0 if gpu is None else self._handle(gpu), **answers)

    def xid(self, gpu, number, gi=0xFFFFFFFF):
        with (self.root / f"nvml/{self._handle(gpu)}.events").open("a") as events:
            events.write(f"{number} {gi}\n")

    def is_listened_to(self, gpu):
        return (self.root / f"nvml/{self._handle(gpu)}.registered").exists()

    def write_spec(self, names=("index", "uuid"), kind="nvidia.com/gpu", path=None):
        devices = []
        for index, (uuid, paths) in self._entries.items():
            by_strategy = {"index": index, "uuid": uuid, "type-index": ("mig" if ":" in index else "gpu") + index}
            devices += [{"name": by_strategy[each], "containerEdits": _nodes(paths)} for each in names]
        (library := self.root / f"libcuda.so.{DRIVER_VERSION}").write_text("CUDA")
        mount = {"hostPath": str(library), "containerPath": f"/usr/lib/{library.name}", "options": ["ro", "bind"]}
        shared = _nodes(["/dev/nvidiactl"]) | {"mounts": [mount]}
        spec = {"cdiVersion": "0.5.0", "kind": kind, "devices": devices, "containerEdits": shared}
        write_atomically(path or self.spec, yaml.safe_dump(spec, explicit_start=True).encode())

    def _handle(self, minor):
        return 100 * (self._minors.index(minor) + 1)

    def _write(self, handle, **answers):
        for key, value in answers.items():
            path = self.root / f"nvml/{handle}.{key}"
            if value is None:
                path.unlink(missing_ok=True)
            else:
                write_atomically(path, str(value).encode())


def _nodes(paths):
    return {"deviceNodes": [{"path": each, "hostPath": "/dev/null"} for each in paths]}
