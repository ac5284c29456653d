"""What the name of an extended resource, a DRA driver or a device class tells of the hardware behind it.

Nothing in the API says that `nvidia.com/gpu.shared` and `gpu.nvidia.com` are the same cards, so this goes by the
conventions of names. It only ever chooses hints and fixes to try, and never a verdict.
"""

import enum
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from kubedevice.model.phrases import nearest

_FAMILIES = {
    "gpu": {"gpu", "gpus", "vgpu", "pgpu", "amdgpu", "mig"},
    "network": {"nic", "net", "network", "netdevice", "sriov", "rdma", "roce", "ib", "efa", "hostdev", "mlnxnics"},
    "fpga": {"fpga", "xilinx"},
    "npu": {"npu", "vnpu", "ascend"},
    "tpu": {"tpu"},
}
GPU_MAKERS = {"nvidia", "amd"}
"""Their products are GPUs unless a name says otherwise."""
_SAYS_NOTHING = {"device", "devices", "resource", "generic", "default", "k8s", "dra", "driver", "x"}
_SUFFIXES = {"co", "com", "org", "ac"}
"""They come between an owner and a country, as in `example.co.uk`."""


class Portion(enum.Enum):
    """How much of a device one unit of a resource is."""

    MEASURE = r"\w*mem(ory)?|\w*cores|millicores|tiles|monitoring|ratio"
    """An amount of something that devices have, which is no device at all."""
    PARTITION = r"mig|\d+g|\d+c|[cdqt]px|partition(ed)?|vnpu|\w*core"
    SHARE = r"shared?|sharing|(time)?slic(ed|ing)|mps|vgpu"
    WHOLE = r".*"

    @staticmethod
    def among(words: Collection[str]) -> "Portion":
        found = (each for each in Portion if any(re.fullmatch(each.value, word) for word in words))
        return next(found, Portion.WHOLE)


def words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z0-9]+", text.lower()))


def families_in(words: Collection[str]) -> set[str]:
    """A model's number does not matter: `ascend910` is an NPU."""
    stems = {re.sub(r"\d.*", "", word) for word in words}
    return {family for family, known in _FAMILIES.items() if known & stems}


class Hardware(NamedTuple):
    """The devices that a name stands for."""

    domain: str
    name: str
    vendor: str
    words: frozenset[str]
    """Those that tell which of the vendor's products it is."""
    family: str
    """Such as `gpu`. Empty if the name does not tell."""
    portion: Portion

    @property
    def own_words(self) -> frozenset[str]:
        """Those that other vendors would not use too, such as `gaudi`."""
        stems = (re.sub(r"(core|device)s?$", "", each) for each in self.words)
        return frozenset(x for x in stems if x and not families_in([x]) and Portion.among([x]) is Portion.WHOLE)

    def is_same_as(self, other: "Hardware") -> bool:
        """Whether both are probably the same devices, however they are divided or offered."""
        if self.family and other.family:
            return self.family == other.family and self.vendor == other.vendor
        if self.domain == other.domain and not (self.name and other.name):
            return True
        return bool(self.own_words & other.own_words)


@lru_cache(4096)
def hardware_of(name: str) -> Hardware:
    """Reads `gpu.example.com` or `example.com/gpu`."""
    domain, _, local = name.lower().partition("/")
    labels = domain.split(".")[:-1] or [domain]
    if len(labels) > 1 and labels[-1] in _SUFFIXES:
        labels.pop()
    *products, vendor = labels
    if vendor == "amazon" and "aws" in products:
        products.remove(vendor := "aws")
    words = words_in(" ".join([*products, local])) - _SAYS_NOTHING
    is_gpu_model = vendor in GPU_MAKERS and any(map(str.isdigit, local))
    family = min(families_in(words), default="gpu" if is_gpu_model else "")
    return Hardware(domain, local, vendor, words, family, Portion.among(words_in(local)))


class Kinship(enum.Enum):
    """How a resource that a node offers stands to the one that a pod wants, the closest first."""

    SPELLING = enum.auto()
    RENAMED = enum.auto()
    SHARE = enum.auto()
    PARTITION = enum.auto()
    WHOLE = enum.auto()
    OTHER_DOMAIN = enum.auto()
    RELATED = enum.auto()
    """Worth a mention, but no substitute."""


@lru_cache(4096)
def kinship(wanted: str, offered: str) -> Kinship | None:
    """None if the two resources have nothing to do with each other."""
    mine, theirs = hardware_of(wanted), hardware_of(offered)
    if mine.portion is theirs.portion and _is_misspelt(mine, theirs):
        return Kinship.SPELLING
    is_same = mine.is_same_as(theirs)
    if not is_same and not (mine.family and mine.family == theirs.family):
        is_other_kind = mine.family and theirs.family
        return Kinship.RELATED if mine.domain == theirs.domain and not is_other_kind else None
    if Portion.MEASURE in (mine.portion, theirs.portion):
        return Kinship.RELATED
    if theirs.portion is not Portion.WHOLE:
        return Kinship[theirs.portion.name] if is_same else Kinship.RELATED
    if mine.vendor != theirs.vendor:
        return Kinship.OTHER_DOMAIN
    return Kinship.RENAMED if mine.portion is Portion.WHOLE else Kinship.WHOLE


def _is_misspelt(mine: Hardware, theirs: Hardware) -> bool:
    if mine.name == theirs.name:
        return _is_slip(mine.domain, theirs.domain, 0.9) or (mine.vendor, mine.words) == (theirs.vendor, theirs.words)
    are_other_kinds = mine.family and theirs.family and mine.family != theirs.family
    return mine.domain == theirs.domain and not are_other_kinds and _is_slip(mine.name, theirs.name, 0.85)


def _is_slip(one: str, other: str, likeness: float) -> bool:
    """Other digits mean another model or size."""
    if re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return False
    return sorted(one) == sorted(other) or nearest(one, [other], likeness) is not None
