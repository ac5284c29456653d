"""An OTLP receiver on loopback."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Span(NamedTuple):
    service: str
    name: str
    trace: bytes
    id: bytes
    parent: bytes
    attributes: dict
    error: str


def _texts(attributes):
    return {each.key: each.value.string_value for each in attributes}


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []
        self.endpoint = ""

    def Export(self, request, context):
        for group in request.resource_spans:
            service = _texts(group.resource.attributes)["service.name"]
            for each in (span for scope in group.scope_spans for span in scope.spans):
                ids = each.trace_id, each.span_id, each.parent_span_id
                self.spans.append(Span(service, each.name, *ids, _texts(each.attributes), each.status.message))
        return trace_service_pb2.ExportTraceServiceResponse()

    def named(self, name):
        return [each for each in self.spans if each.name == name]

    def ancestry(self, span):
        """From the root down to the span. Empty if a link has not arrived."""
        if not span.parent:
            return [span]
        parents = [each for each in self.spans if (each.trace, each.id) == (span.trace, span.parent)]
        above = self.ancestry(parents[0]) if parents else []
        return above and [*above, span]


@contextmanager
def receiving():
    receiver, server = Receiver(), grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    receiver.endpoint = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield receiver
    finally:
        server.stop(0).wait()
