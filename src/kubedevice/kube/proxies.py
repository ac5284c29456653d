"""Which proxy leads to the API server, by client-go's rules."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from kubedevice.kube.kubeconfig import Cluster

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


def proxy_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Upper case wins, unless it is empty."""
    return {
        key: environ.get(f"{key.upper()}_PROXY") or environ.get(f"{key}_proxy", "") for key in ("http", "https", "no")
    }


def proxy_for(cluster: Cluster, proxies: Mapping[str, str]) -> str | None:
    """The kubeconfig's proxy, else that of the environment (by scheme, with `no` for exemptions) unless on loopback."""
    if cluster.proxy_url:
        return cluster.proxy_url
    url = urlsplit(cluster.server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exemptions = [*_LOOPBACK, *proxies.get("no", "").lower().replace(",", " ").split()]
    proxy = proxies.get(url.scheme)
    if not proxy or any(_covers(each, host, port) for each in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(exemption: str, host: str, port: int) -> bool:
    """`example.com` covers itself and its subdomains, `.example.com` only those, and `:443` after either one port."""
    pattern, _, own_port = exemption.rpartition(":")
    if not pattern or (":" in pattern and not pattern.endswith("]")):  # no port, or a bare IPv6 address
        pattern = exemption
    elif own_port not in ("", str(port)):
        return False
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern.strip("[]"), strict=False)
    except ValueError:
        domain = pattern.removeprefix("*")
        return pattern == "*" or (
            host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
        )
