"""Spans, for code that must not import OpenTelemetry. Until a tracer is installed they do nothing."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

Attributes = Mapping[str, str]
Headers = tuple[tuple[str, str], ...]
Span = AbstractContextManager[object]
NO_SPAN: Span = nullcontext()


class Tracer(Protocol):
    """What makes spans once tracing is on. An exception that leaves a span marks it as failed."""

    variables: Mapping[str, str]
    """What a child process needs in its environment to send its spans to the same place."""

    def span(self, name: str, attributes: Attributes) -> Span:
        """A child of the current span, if there is one."""

    def pod_span(self, name: str, uid: str, attributes: Attributes) -> Span:
        """The first span of a pod is the parent of its later ones, whichever task makes them."""

    def note(self, attributes: Attributes) -> None:
        """Adds to the current span."""

    def calling(self, service: str, method: str, starts_trace: bool) -> Span:
        """Outside a trace there is a span only if it `starts_trace`. The same holds for `answering`."""

    def headers(self) -> Headers:
        """What makes a server continue the current span's trace."""

    def answering(self, service: str, method: str, headers: Iterable[tuple[str, str]], starts_trace: bool) -> Span: ...


tracer: Tracer | None = None


@contextmanager
def installed(new: Tracer) -> Iterator[None]:
    global tracer
    before, tracer = tracer, new
    try:
        yield
    finally:
        tracer = before


def span(name: str, attributes: Attributes) -> Span:
    return tracer.span(name, attributes) if tracer else NO_SPAN


def pod_span(name: str, key: tuple[str, str], uid: str) -> Span:
    if not tracer:
        return NO_SPAN
    return tracer.pod_span(name, uid, {"k8s.namespace.name": key[0], "k8s.pod.name": key[1], "k8s.pod.uid": uid})


def note(attributes: Attributes) -> None:
    if tracer:
        tracer.note(attributes)


def variables() -> dict[str, str]:
    return dict(tracer.variables) if tracer else {}
