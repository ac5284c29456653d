import pytest

from kubedevice.drivers.sysfs import numa_nodes_of, pci_attributes
from tests.support.hardware import FakeMachine

BUS_ID = {"pciBusID": "0000:1a:00.0"}


@pytest.mark.parametrize(
    ("asked", "under", "numa_node", "expected"),
    [
        ("00000000:1A:00.0", "pci0000:17/0000:17:00.0", 1, BUS_ID | {"pcieRoot": "pci0000:17", "numaNode": 1}),
        ("1a:00.0", "pci0000:17", 0, BUS_ID | {"pcieRoot": "pci0000:17", "numaNode": 0}),
        ("0000:1a:00.0", "LNXSYSTM:00/pci0000:17", -1, BUS_ID),
        ("0000:1b:00.0", "pci0000:17", 1, {"pciBusID": "0000:1b:00.0"}),
        ("../1a:00.0", "pci0000:17", 1, {}),
    ],
)
def test_what_cannot_be_derived_is_left_out(tmp_path, asked, under, numa_node, expected):
    machine = FakeMachine(tmp_path)
    machine.pci("0000:1a:00.0", "10de", "2330", "030200", numa_node=numa_node, under=under)
    assert pci_attributes(asked, machine.sys) == {f"resource.kubernetes.io/{k}": v for k, v in expected.items()}
    assert numa_nodes_of(asked, machine.sys) == ((numa_node,) if "numaNode" in expected else ())
