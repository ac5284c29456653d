"""The NIC and FPGA examples under `kubedevice run`."""

import pytest

from tests.support.command import EXAMPLES


def run(shell, example, old="", new=""):
    manifests = shell.write("pods.yaml", (EXAMPLES / f"{example}-pods.yaml").read_text().replace(old, new))
    root = shell.directory / "hardware"
    pods = shell.pods("run", "--driver", EXAMPLES / f"{example}.py", f"--driver-option=root={root}", "-f", manifests)
    assert list(root.iterdir()) == []
    return pods


def test_two_pods_share_a_network_card(shell):
    pods = run(shell, "nic").values()
    assert [each["allocations"]["port"]["devices"]["results"][0]["device"] for each in pods] == ["nic-0", "nic-0"]
    assert [each["containers"][0]["env"] for each in pods] == [
        {"DATA0_ADDRESS": "192.0.2.1", "DATA0_BANDWIDTH": "60G"},
        {"NET1_ADDRESS": "192.0.2.2", "NET1_BANDWIDTH": "40G"},
    ]


def test_a_region_in_use_keeps_its_card_from_being_given_whole(shell):
    assert [each["containers"][0]["env"] for each in run(shell, "fpga").values()] == [
        {"FPGA": "fpga-0-region-0", "FPGA_BITSTREAM": "aes"},
        {"FPGA": "fpga-1-whole", "FPGA_BITSTREAM": "video"},
    ]


@pytest.mark.parametrize(
    ("example", "old", "new", "message"),
    [
        (
            "nic",
            "mtu: 9000",
            "mut: 9000",
            'invalid PortConfig for nic.example.com in the request port: unknown key "mut"',
        ),
        ("fpga", "bitstream: aes", "bitstream: video", "the bitstream video does not fit fpga-0-region-0"),
    ],
)
def test_a_bad_config_fails_its_pod_only(shell, example, old, new, message):
    bad, good = run(shell, example, old, new).values()
    assert (bad["verdict"], good["verdict"]) == ("error", "fits")
    assert message in bad["message"]
