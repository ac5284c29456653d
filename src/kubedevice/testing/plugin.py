"""The fixtures that pytest finds through our entry point."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kubedevice.testing.blocking import AsyncCluster, Cluster


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cluster(**options): the options of kubedevice's cluster fixture")


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> "Iterator[Cluster]":
    """A DRA cluster of its own for the test. `@pytest.mark.cluster(nodes=2)` passes options."""
    from kubedevice.testing.blocking import Cluster

    marker = request.node.get_closest_marker("cluster")
    with Cluster(**(marker.kwargs if marker else {})) as running:
        yield running


@pytest.fixture
def async_cluster(cluster: "Cluster") -> "AsyncCluster":
    """The same cluster, with methods to await. It works under any of the plugins that run async tests."""
    return cluster.asynchronous
