"""Sends spans by OTLP over gRPC: the only module that touches OpenTelemetry."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import kubedevice.wire.rpc  # noqa: F401 (it configures grpcio, which the exporter loads)

# isort: split
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import SpanContext, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from kubedevice.model.problems import InputError
from kubedevice.system.telemetry import tracing
from kubedevice.system.telemetry.tracing import NO_SPAN, Attributes, Headers, Span

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
"""How long the exit waits for the last spans to be taken."""
_REMEMBERED_PODS = 10_000
_QUEUED_SPANS = 16_384
_W3C = TraceContextTextMapPropagator()


class _Exporter(OTLPSpanExporter):
    """Complains once for each outage, where the library would for each attempt."""

    def __init__(self, endpoint: str | None) -> None:
        super().__init__(
            endpoint=endpoint,
            insecure=None if endpoint is None else True,  # an https URL overrides it
            channel_options=(("grpc.enable_http_proxy", 0),),  # type: ignore[arg-type]
        )
        self._has_complained = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self._has_complained = False
        else:
            self.complain()
        return result

    def complain(self) -> None:
        if not self._has_complained:
            self._has_complained = True
            log.warning("spans are lost: no OTLP receiver takes them at %s", self._endpoint.rpartition("@")[2])


class _Tracer:
    def __init__(self, tracer: trace.Tracer, variables: Mapping[str, str]) -> None:
        self._tracer, self.variables = tracer, variables
        self._firsts = OrderedDict[str, SpanContext]()

    def span(self, name: str, attributes: Attributes) -> Span:
        return self._start(name, attributes)

    @contextmanager
    def pod_span(self, name: str, uid: str, attributes: Attributes) -> Iterator[None]:
        first = trace.NonRecordingSpan(self._firsts[uid]) if uid in self._firsts else trace.INVALID_SPAN
        with self._start(name, attributes, parent=trace.set_span_in_context(first, Context())) as span:
            self._firsts.setdefault(uid, span.get_span_context())
            self._firsts.move_to_end(uid)
            if len(self._firsts) > _REMEMBERED_PODS:
                self._firsts.popitem(last=False)
            yield

    def note(self, attributes: Attributes) -> None:
        trace.get_current_span().set_attributes(attributes)

    def calling(self, service: str, method: str, starts_trace: bool) -> Span:
        return self._call(service, method, SpanKind.CLIENT, None, starts_trace)

    def headers(self) -> Headers:
        _W3C.inject(headers := dict[str, str]())
        return tuple(headers.items())

    def answering(self, service: str, method: str, headers: Iterable[tuple[str, str]], starts_trace: bool) -> Span:
        return self._call(service, method, SpanKind.SERVER, _W3C.extract(dict(headers), Context()), starts_trace)

    def _call(self, service: str, method: str, kind: SpanKind, parent: Context | None, starts_trace: bool) -> Span:
        if not starts_trace and not trace.get_current_span(parent).get_span_context().is_valid:
            return NO_SPAN
        attributes = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
        return self._start(f"{service}/{method}", attributes, kind, parent)

    @contextmanager
    def _start(
        self, name: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL, parent: Context | None = None
    ) -> Iterator[trace.Span]:
        with self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except Exception as error:
                span.set_status(StatusCode.ERROR, str(error))
                raise


def exporting(
    service: str, endpoint: str | None, ratio: float | None, variables: Mapping[str, str]
) -> AbstractContextManager[None]:
    """Installs a tracer. For what is None the standard variables count; InputError if the library refuses them."""
    logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)
    sampler = None if ratio is None else ParentBasedTraceIdRatio(ratio)
    try:
        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or service})
        provider, exporter = TracerProvider(sampler, resource, shutdown_on_exit=False), _Exporter(endpoint)
        provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=_QUEUED_SPANS))
    except Exception as error:  # it has no common class for them
        raise InputError(f"cannot start tracing: {error}") from None
    return _running(provider, exporter, variables)


@contextmanager
def _running(provider: TracerProvider, exporter: _Exporter, variables: Mapping[str, str]) -> Iterator[None]:
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(provider)  # for the spans that a driver makes itself
    try:
        with tracing.installed(_Tracer(provider.get_tracer("kubedevice"), variables)):
            yield
    finally:
        flush = threading.Thread(target=provider.shutdown, name="last spans", daemon=True)
        flush.start()
        flush.join(FLUSH_SECONDS)
        if flush.is_alive():
            exporter.complain()
            exporter.shutdown()
