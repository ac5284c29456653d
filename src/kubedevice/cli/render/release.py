"""The line that says which Kubernetes an answer is for."""

from kubedevice.analysis.answers import ReleaseUsed
from kubedevice.model.configuration import ReleaseSource

_SOURCES = {
    ReleaseSource.OPTION: "from --release",
    ReleaseSource.SERVER: "the API server's release",
    ReleaseSource.NODES: "the newest kubelet's release",
    ReleaseSource.DEFAULT: "the default of --release",
}


def release_line(release: ReleaseUsed) -> str:
    gates = ",".join(f"{name}={str(is_on).lower()}" for name, is_on in release.feature_gates.items())
    if release.source is ReleaseSource.NONE:
        but = f" but {gates}" if gates else ""
        return f"for Kubernetes {release.version} with every feature on{but}, since nothing names a release"
    return f"for Kubernetes {release.version} ({_SOURCES[release.source]}) with {gates or 'its default gates'}"
