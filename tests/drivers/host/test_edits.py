import pytest

from kubedevice import Grant
from kubedevice.cdi.spec import DeviceNode, Mount
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from tests.support.hardware import edits_of, nodes_of

DONGLE = "{usb: [{vendor: '0403', product: '6001'}]}"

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


@pytest.mark.parametrize("api", ["dra", "device-plugin"])
def test_a_usb_device_brings_its_own_input_and_hidraw_nodes(machine, api):
    machine.hid(usb := machine.usb("1-2", 3), 5, "event", "js", "mouse")
    machine.hid(machine.usb("1-2.1", 4, product="ffff", hub=usb), 6, "event")
    machine.node(usb, "1-2:1.1/bluetooth/hci0/hci0:256/0005:046D:B342.0007/input/input7/event7", "input/event7")
    children = ["/dev/hidraw5", "/dev/input/event5", "/dev/input/js5", "/dev/input/mouse5"] * (api == "dra")
    assert [*nodes_of(machine.driver(DONGLE, api=api))] == ["/dev/bus/usb/001/003", *children]


@pytest.mark.parametrize(("connected", "waited"), [(500, 1.5), (7292, 0)])
def test_a_usb_device_that_was_just_plugged_in_is_given_time_to_get_its_nodes(machine, monkeypatch, connected, waited):
    machine.write(usb := machine.usb("1-2", 3), **{"power/connected_duration": connected})
    waits = []
    monkeypatch.setattr("time.sleep", lambda seconds: (waits.append(seconds), machine.hid(usb, 5, "event")))
    assert [*nodes_of(machine.driver(DONGLE))] == ["/dev/bus/usb/001/003", "/dev/hidraw5", "/dev/input/event5"]
    assert waits == [waited]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_usb_device_that_goes_meanwhile_is_not_given(machine, monkeypatch, is_replaced):
    usb = machine.usb("1-2", 3)

    def meanwhile(_):
        machine.unplug(usb)
        if is_replaced:
            machine.hid(machine.usb("1-2", 4, product="6002"), 5, "event")

    monkeypatch.setattr("time.sleep", meanwhile)
    with pytest.raises(DriverError, match="at port 1-2 is gone"):
        nodes_of(machine.driver(DONGLE))


@pytest.mark.parametrize("api", ["dra", "device-plugin"])
def test_a_link_brings_its_node_and_a_sound_card_all_of_its_own(machine, api):
    own = ["/dev/snd/controlC1", "/dev/snd/midiC1D0", "/dev/snd/pcmC1D0c"]
    machine.nodes(*(each.removeprefix("/dev/") for each in own), "snd/pcmC11D0p", "snd/pcmC0D1p")
    machine.link("snd/by-id/mic", "../controlC1")
    driver = machine.driver("{kernelNodes: true, paths: [{path: /dev/snd/by-id/mic, permissions: r}]}", api=api)
    assert [*nodes_of(driver)] == ["/dev/snd/by-id/mic", *own]
    assert {each.permissions for each in edits_of(driver).device_nodes} == {"r"}
    assert list(driver.discover()[0].hardware) == own[1:]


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
