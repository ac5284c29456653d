import pytest

from kubedevice.kube.connections import proxy_for, proxy_variables
from kubedevice.kube.kubeconfig import Cluster

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("server", "exempt", "expected"),
    [
        ("https://api.example.com", "", PROXY),
        ("https://api.example.com", "ample.com", PROXY),
        ("https://api.example.com", "EXAMPLE.com", None),
        ("https://api.example.com", "other.io, .example.com", None),
        ("https://api.example.com", "*.example.com", None),
        ("https://example.com", ".example.com", PROXY),
        ("https://api.example.com", "api.example.com:443", None),
        ("https://api.example.com", "api.example.com:6443", PROXY),
        ("https://api.example.com:6443", "api.example.com:6443", None),
        ("https://api.example.com:6443", "api.example.com", None),
        ("https://api.example.com:6443", ".example.com:6443", None),
        ("https://api.example.com:6443", ".example.com:443", PROXY),
        ("https://api.example.com", "*", None),
        ("https://api.example.com", ":443", PROXY),
        ("https://10.96.0.1", "10.96.0.0/12", None),
        ("https://10.96.0.1", "10.96.0.1:443", None),
        ("https://10.96.0.1", "10.96.0.1:80", PROXY),
        ("https://10.200.0.1", "10.96.0.0/12", PROXY),
        ("https://[fd00::1]", "fd00::1", None),
        ("https://[fd00::1]", "fd00::/64", None),
        ("https://[fd00::1]", "[fd00::1]:443", None),
        ("https://[fd00::1]", "[fd00::1]:6443", PROXY),
        ("https://127.0.0.2:6443", "", None),
        ("https://[::1]:6443", "", None),
        ("https://localhost", "", None),
        ("http://api.example.com", "", None),
    ],
)
def test_which_servers_go_through_the_environments_proxy(server, exempt, expected):
    assert proxy_for(Cluster(server), {"https": "proxy.invalid:3128", "no": exempt}) == expected


def test_proxy_variables_may_be_in_either_case():
    environ = {"HTTPS_PROXY": "upper", "https_proxy": "lower", "NO_PROXY": "", "no_proxy": "spared"}
    assert proxy_variables(environ) == {"http": "", "https": "upper", "no": "spared"}
