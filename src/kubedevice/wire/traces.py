"""Whether to trace, and where to. OpenTelemetry is imported only once the answer is yes."""

import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from kubedevice.model.problems import InputError

log = logging.getLogger(__name__)

MILLION = 1_000_000


class Destination(NamedTuple):
    """Where spans are sent, and how many of them."""

    endpoint: str
    """A gRPC target, which is spoken to without TLS, or a URL."""
    rate_per_million: int | None = None
    """Of the traces that begin here. None leaves it to the standard variables."""

    def variables(self) -> dict[str, str]:
        """The same, as any OpenTelemetry SDK reads it."""
        is_target = "://" in self.endpoint or self.endpoint.startswith(("unix:", "unix-abstract:"))
        sampling = {
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": f"{(self.rate_per_million or 0) / MILLION:.6f}",
        }
        return {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": self.endpoint if is_target else f"http://{self.endpoint}",
            "OTEL_EXPORTER_OTLP_TRACES_INSECURE": str(not self.endpoint.startswith("https://")).lower(),
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "grpc",
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_BSP_SCHEDULE_DELAY": "200",  # in ms: a driver that is killed takes its unsent spans along
        } | ({} if self.rate_per_million is None else sampling)


def exporting(service: str, destination: Destination | None) -> AbstractContextManager[None]:
    """Traces until the block ends. Without a destination, the standard variables name it. Raises InputError."""
    try:
        from kubedevice.wire import otlp
    except ImportError as error:
        raise InputError(f"tracing needs the otel extra: pip install 'kubedevice[otel]' ({error})") from None
    endpoint, rate = destination or (None, None)
    ratio = None if rate is None else rate / MILLION
    return otlp.exporting(service, endpoint, ratio, destination.variables() if destination else {})


def as_environment_says(service: str, environ: Mapping[str, str] = os.environ) -> AbstractContextManager[None]:
    """Traces if the standard variables ask for it.

    They are often set for a whole cluster, so what we cannot do is no reason to stop a driver.
    """

    def setting(name: str) -> str:
        return (
            environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
        ).strip()

    exporters = (environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    if not setting("ENDPOINT") or "otlp" not in exporters or environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return nullcontext()
    try:
        if setting("PROTOCOL") not in ("", "grpc"):
            raise InputError(f"the OTLP protocol is set to {setting('PROTOCOL')!r}, and only grpc is supported")
        return exporting(service, None)
    except InputError as error:
        log.warning("no spans are sent: %s", error)
        return nullcontext()
