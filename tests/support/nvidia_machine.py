"""Machines with NVIDIA GPUs, as far as nvml.c, sysfs and a CDI spec in nvidia-ctk's style can make them."""

import fcntl
import subprocess
from pathlib import Path

import yaml

from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.sdk.api.driver import attach
from kubedevice.system.files import write_atomically

DRIVER_VERSION = "570.86.05"
NOT_SUPPORTED, NO_PERMISSION, NOT_LOADED, LOST, RESET_REQUIRED, MISMATCH, UNKNOWN = 3, 4, 9, 15, 16, 18, 999
SMALL, MEDIA, LARGE = "gpu-1-mig-1g10gb-19-0", "gpu-1-mig-1g10gb-me-20-1", "gpu-1-mig-3g40gb-9-4"
_PROFILES = {
    "profile0": "19 16 1 1 0 1 0 9984 MIG 1g.10gb",
    "profile2": "9 60 3 3 0 3 0 40448 MIG 3g.40gb",
    "profile7": "20 16 1 1 0 1 1 9984 MIG 1g.10gb+me",
}


def build_library(directory, poll_ms=10):
    """It looks for events every `poll_ms`."""
    library, source = directory / "libnvidia-ml.so.1", Path(__file__).with_name("nvml.c")
    flags = "-shared", "-fPIC", "-pthread", f"-DPOLL_MS={poll_ms}", f"-Wl,-soname,{library.name}"
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return library


class Machine:
    """Three H100s, whose minors are not their indexes: gpu-2, gpu-0, and gpu-1 with three MIG devices."""

    libcuda = f"libcuda.so.{DRIVER_VERSION}"

    def __init__(self, root, library):
        self.root, self.spec = root, root / "run/cdi/nvidia.yaml"
        for each in ("nvml", "etc/cdi", "run/cdi", "sys/bus/pci/devices", "proc/driver/nvidia-caps", "dev"):
            (root / each).mkdir(parents=True)
        (root / "nvml/attached").touch()
        (root / "dev/kmsg").write_text("4,1,1,-;NVRM: Xid (PCI:0000:1a:00): 79, from before the driver's start\n")
        (root / "proc/devices").write_text("195 nvidia\n234 nvidia-caps-imex-channels\n508 nvidia-caps\n")
        self.environment = {
            "NVML_STANDIN": str(root / "nvml"),
            "LD_LIBRARY_PATH": str(library.parent),
            "KUBEDEVICE_CDI_DIRS": f"{root}/etc/cdi:{root}/run/cdi",
        }
        self._minors, self._entries = [], {}
        self._write(0, driver=DRIVER_VERSION, cuda=12080, count=0)
        self.install()
        self.write_spec()

    def install(self):
        for minor in (2, 0, 1):
            self.add_gpu(minor)
        self.set(1, mig="1 1", **_PROFILES)
        self.add_mig(0, gi=7, placement="19 0 1")
        self.add_mig(1, gi=8, placement="20 1 1")
        self.add_mig(3, gi=2, placement="9 4 4", attributes="60 3 3")

    def driver(self, **options):
        driver = NvidiaGpus(**{"host_root": str(self.root)} | options)
        attach(driver, "node", self.root / "state", None)
        driver.health_interval, driver.health_hold_down = 0.2, 0.05
        return driver

    def running(self, node, driver=None):
        """On a test's node, whose runtime then also reads this machine's specs."""
        node.driver_name = NvidiaGpus.name
        node.paths = node.paths._replace(cdi_dirs=(self.spec.parent, node.paths.cdi_dir))
        return node.running(driver or self.driver())

    def add_gpu(self, minor):
        index, address = len(self._minors), f"0000:{0x1A + minor:x}:00.0"
        self._minors.append(minor)
        self._write(self._handle(minor), present=1, minor=minor, uuid=f"GPU-{minor}abc", bus=f"0000{address.upper()}")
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

    def xid(self, gpu, number, gi=None):
        """As the kernel module reports one: to whoever has registered with NVML, and in the kernel's log."""
        self.xid_event(gpu, number, gi)
        where = f"PCI:0000:{0x1A + gpu:x}:00" + ("" if gi is None else f" GPU-I:{gi:02} GPU-CI:00")
        self.log(f"4,2,2,-;NVRM: Xid ({where}): {number}, pid=7, name=train, a fault")

    def xid_event(self, gpu, number, gi=None):
        with (self.root / f"nvml/{self._handle(gpu)}.events").open("a") as events:
            events.write(f"{number} {0xFFFFFFFF if gi is None else gi}\n")

    def log(self, record):
        with (self.root / "dev/kmsg").open("a") as kmsg:
            kmsg.write(f"{record}\n")

    def is_in_use(self):
        """Whether any process has NVML open."""
        return not self._alone(lambda: None)

    def reset(self, gpu, **answers):
        """Like `nvidia-smi --gpu-reset`, it fails while the GPU is in use. Returns whether it was done."""
        return self._alone(lambda: self.set(gpu, **{"action": 0, "error": None} | answers))

    def _alone(self, work):
        with (self.root / "nvml/attached").open() as attached:
            try:
                fcntl.flock(attached, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            work()
            return True

    def is_listened_to(self, gpu):
        return (self.root / f"nvml/{self._handle(gpu)}.registered").exists()

    def write_spec(self, names=("index", "uuid"), kind="nvidia.com/gpu", path=None):
        devices = []
        for index, (uuid, paths) in self._entries.items():
            by_strategy = {"index": index, "uuid": uuid, "type-index": ("mig" if ":" in index else "gpu") + index}
            devices += [{"name": by_strategy[each], "containerEdits": _nodes(paths)} for each in names]
        devices.append({"name": "all", "containerEdits": _nodes(self._all_nodes())})
        (library := self.root / self.libcuda).write_text("CUDA")
        mount = {"hostPath": str(library), "containerPath": f"/usr/lib/{library.name}", "options": ["ro", "bind"]}
        shared = _nodes(["/dev/nvidiactl"]) | {"mounts": [mount]}
        spec = {"cdiVersion": "0.5.0", "kind": kind, "devices": devices, "containerEdits": shared}
        write_atomically(path or self.spec, yaml.safe_dump(spec, explicit_start=True).encode())

    def spec_gives(self, index, *paths):
        self._entries[index] = (self._entries[index][0], paths)

    def _all_nodes(self):
        return sorted({each for _, paths in self._entries.values() for each in paths})

    def _handle(self, minor):
        return 100 * (self._minors.index(minor) + 1)

    def _write(self, handle, **answers):
        for key, value in answers.items():
            path = self.root / f"nvml/{handle}.{key}"
            if value is None:
                path.unlink(missing_ok=True)
            else:
                write_atomically(path, str(value).encode())


class Orin(Machine):
    """A Jetson with JetPack 6. Its spec is made from CSV files, and has no UUIDs."""

    libcuda = "libcuda.so.1.1"
    UUID = "36baf986-26a8-5222-9d8b-823d8d219451"

    def install(self):
        self.add_gpu(0)
        self.set(None, driver="540.4.0", cuda=12060)
        self.set(0, name="Orin (nvgpu)", uuid=self.UUID, capability="8.7", architecture=7)
        self.set(0, **dict.fromkeys(("minor", "bus", "memory", "brand", "mig", "addressing", "action", "event_types")))
        self._entries["0"] = (self.UUID, ["/dev/nvidia0", "/dev/nvmap", "/dev/nvgpu/igpu0/ctrl"])

    def write_spec(self, names=("index",), **options):
        super().write_spec(names, **options)


class Thor(Orin):
    """A Jetson with JetPack 7, whose display engine has a node like a GPU's."""

    def install(self):
        self.add_gpu(0)
        self.set(None, driver="580.00", cuda=13000)
        self.set(0, name="NVIDIA Thor", capability="11.0", architecture=10, bus="00000000:01:00.0", memory=None)
        self.spec_gives("0", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvmap")


class Wsl(Machine):
    """Windows' GPUs, all behind /dev/dxg. The spec's only device is `all`."""

    libcuda = "libcuda.so.1.1"

    def install(self):
        (self.root / "dev/dxg").touch()
        self.set(None, driver="576.52")
        self.add_gpu(0)

    def add_gpu(self, minor):
        super().add_gpu(minor)
        self.set(minor, name="NVIDIA GeForce RTX 4090", minor=None, mig=None, action=None, events=None)
        self.spec_gives(str(minor), "/dev/dxg")

    def write_spec(self, **options):
        super().write_spec((), **options)


class OperatorNode(Machine):
    """The H100s under the GPU Operator: the driver is in a root of its own, and the only spec gives every GPU."""

    def install(self):
        super().install()
        self.spec = self.spec.with_name("management.nvidia.com-gpu.yaml")
        self.driver_root = self.root / "run/nvidia/driver"
        self.hook = self.root / "usr/local/nvidia/toolkit/nvidia-cdi-hook"
        for each in (self.driver_root / "usr/lib64", self.hook.parent):
            each.mkdir(parents=True)
        (self.driver_root / "usr/lib64" / self.libcuda).write_text("CUDA")
        library = Path(self.environment["LD_LIBRARY_PATH"], "libnvidia-ml.so.1")
        (self.driver_root / "usr/lib64" / library.name).symlink_to(library)
        self.hook.write_text(f'#!/bin/sh\necho "$@" >> {self.root}/hooks-run\n')
        self.hook.chmod(0o755)

    def write_spec(self):
        others = ["nvidiactl", "nvidia-uvm", "nvidia-caps/nvidia-cap1", "nvidia-caps-imex-channels/channel0"]
        paths = [*self._all_nodes(), *(f"/dev/{each}" for each in others)]
        library = f"/usr/lib64/{self.libcuda}"
        shared = {
            "env": ["NVIDIA_CTK_LIBCUDA_DIR=/usr/lib64", "NVIDIA_VISIBLE_DEVICES=void"],
            "mounts": [
                {"hostPath": f"{self.driver_root}{library}", "containerPath": library, "options": ["ro", "rbind"]}
            ],
            "hooks": [
                {"hookName": "createContainer", "path": str(self.hook), "args": [self.hook.name, "update-ldcache"]}
            ],
        }
        devices = [{"name": "all", "containerEdits": _nodes(paths)}]
        spec = {"cdiVersion": "0.5.0", "kind": "management.nvidia.com/gpu", "devices": devices}
        write_atomically(self.spec, yaml.safe_dump(spec | {"containerEdits": shared}).encode())


def _nodes(paths):
    return {"deviceNodes": [{"path": each, "hostPath": "/dev/null"} for each in paths]}
