import pytest

from kubedevice import Grant
from kubedevice.cdi.spec import DeviceNode, Mount
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from tests.support.hardware import edits_of, nodes_of

LINK = "/dev/serial/by-id/usb-X"


@pytest.fixture(autouse=True)
def _nodes(machine):
    machine.nodes("ttyUSB0", "snd/controlC0", "snd/more/timer")
    machine.link("snd/by-path/card", "../controlC0")
    machine.link("snd/loop", ".")
    machine.link("serial/by-id/usb-X", "../../ttyUSB0")


@pytest.mark.parametrize(
    ("match", "over_dra", "as_before"),
    [
        ("path: /dev/tty*, mountPath: /dev/s/", {"/dev/s/ttyUSB0": "/dev/ttyUSB0"}, {"/dev/s/ttyUSB0": "/dev/ttyUSB0"}),
        ("path: /dev/serial/by-id/*", {LINK: "/dev/ttyUSB0"}, {LINK: LINK}),
        ("path: /dev/serial", {LINK: "/dev/ttyUSB0"}, {"/dev/serial": "/dev/serial"}),
        (
            "path: /dev/snd, mountPath: /s",
            {"/s/controlC0": "/dev/snd/controlC0", "/s/more/timer": "/dev/snd/more/timer"},
            {"/s": "/dev/snd"},
        ),
    ],
)
def test_links_and_directories_are_resolved_for_cdi_only(machine, match, over_dra, as_before):
    group = f"{{paths: [{{{match}}}]}}"
    assert nodes_of(machine.driver(group)) == over_dra
    plugin = machine.driver(group, api="device-plugin")
    assert nodes_of(plugin) == as_before
    plugin._served_with = Settings(api="device-plugin", plugin_response="cdi")
    assert nodes_of(plugin) == over_dra


@pytest.mark.parametrize(
    ("api", "any_user", "permissions", "mode"),
    [
        ("dra", "", "mrw", 0o666),
        ("dra", "", "r", 0o444),
        ("dra", "false", "rw", None),
        ("device-plugin", "", "mrw", None),
        ("device-plugin", "true", "rw", 0o666),
    ],
)
def test_who_may_open_a_node(machine, api, any_user, permissions, mode):
    driver = machine.driver(
        f"{{anyUser: {any_user} , paths: [{{path: /dev/tty*, permissions: {permissions}}}]}}", api=api
    )
    assert edits_of(driver).device_nodes == (DeviceNode("/dev/ttyUSB0", permissions=permissions, file_mode=mode),)


def test_mounts_and_plain_files(machine):
    (machine.dev / "file").touch()
    paths = "{path: /dev/snd, type: Mount, readOnly: true, mountPath: /m/}, {path: /dev/file}"
    assert edits_of(machine.driver(f"{{paths: [{paths}]}}")).mounts == (
        Mount("/dev/snd", "/m/snd", ("rbind", "ro")),
        Mount("/dev/file", "/dev/file", ("rbind",)),
    )


@pytest.mark.parametrize(
    ("api", "children", "has_them"), [("dra", "", True), ("device-plugin", "", False), ("device-plugin", "true", True)]
)
def test_a_usb_device_brings_its_own_tty_and_video_nodes(machine, api, children, has_them):
    usb = machine.usb("1-2", 3)
    for place in ("1-2:1.0/tty/ttyACM0", "1-2:1.1/video4linux/video2", "1-2:1.2/host0/block/sda"):
        machine.child(usb, place)
    machine.child(machine.usb("1-2.1", 4, product="ffff", hub=usb), "1-2.1:1.0/tty/ttyACM1")
    driver = machine.driver(f"{{children: {children} , usb: [{{vendor: '0403', product: '6001'}}]}}", api=api)
    assert [*nodes_of(driver)] == ["/dev/bus/usb/001/003", *["/dev/ttyACM0", "/dev/video2"] * has_them]
    assert {each.permissions for each in edits_of(driver).device_nodes} == {"rw"}


def test_a_pci_function_brings_its_nodes_and_its_address(machine):
    machine.child(machine.pci("0000:3b:00.0", "1002", "1", "030000", "amdgpu"), "drm/renderD128", "dri/renderD128")
    (machine.pci("0000:3c:00.0", "1002", "1", "030000", "vfio-pci") / "iommu_group").symlink_to("../groups/17")
    driver = machine.driver("{pci: [{vendor: '1002'}]}", name="my-gpu")
    assert [*nodes_of(driver, 0)] == ["/dev/dri/renderD128"]
    assert [*nodes_of(driver, 1)] == ["/dev/vfio/vfio", "/dev/vfio/17"]
    both = driver.prepare_claim([Grant(id=each.name, device=each) for each in driver.discover()])
    assert both[1].env == {"PCIDEVICE_DEVIC_ES_MY_GPU": "0000:3b:00.0,0000:3c:00.0"}


def test_without_an_iommu_the_group_has_another_name(machine):
    (machine.pci("0000:3c:00.0", "1002", "1", "030000", "vfio-pci") / "iommu_group").symlink_to("../groups/0")
    machine.nodes("vfio/vfio", "vfio/noiommu-0")
    assert [*nodes_of(machine.driver("{pci: [{vendor: '1002'}]}"))] == ["/dev/vfio/vfio", "/dev/vfio/noiommu-0"]


def test_what_cannot_be_given_fails_with_the_cause(machine):
    (machine.dev / "empty").mkdir()
    driver = machine.driver("{paths: [{path: /dev/empty}]}")
    with pytest.raises(DriverError, match="/dev/empty holds no device node"):
        edits_of(driver)
    [device] = driver.discover()
    (machine.dev / "empty").rmdir()
    driver.discover()
    with pytest.raises(DriverError, match="it-empty-0 is gone"):
        driver.prepare_claim([Grant(id="g", device=device)])
