"""Manifests that people have published."""

from pathlib import Path

import pytest

from tests.model.objects import errors

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "manifests"
REFUSED_BY_KUBERNETES = {
    "ROCm+k8s-gpu-dra-driver/resourceslice-excerpt.yaml",
    "ROCm+rocm-blogs/partition-resourceslice-excerpt.yaml",
    "intel+intel-resource-drivers-for-kubernetes/pod-inline-aligned-gpus.yaml",
    "kubernetes+website/resourceclaimtemplate.yaml",
    "pulumi+docs/mig-resourceslice-excerpt.yaml",
}


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample manifests are not beside the repository")
def test_we_refuse_only_what_kubernetes_refuses():
    paths = [path for path in SAMPLES.rglob("*") if path.suffix in (".yaml", ".yml", ".json")]
    refused = {str(path.relative_to(SAMPLES)) for path in paths if errors(path.read_bytes())}
    assert refused == REFUSED_BY_KUBERNETES
