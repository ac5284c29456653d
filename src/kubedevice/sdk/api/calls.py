"""Calling a driver's methods, whichever way they are written."""

import asyncio
import inspect
import logging
from typing import Any

from kubedevice.sdk.api.errors import DriverError, place, source_files, summary
from kubedevice.sdk.api.grants import Grant
from kubedevice.system.tasks import in_daemon_thread
from kubedevice.system.telemetry import tracing

log = logging.getLogger(__name__)

_DEFAULTS = "kubedevice.sdk.api.driver"


async def call(driver: object, name: str, *arguments: object) -> Any:
    """Await an `async def`, or run a `def` in a thread. Whatever it raises, `sys.exit` too, becomes a DriverError."""
    with _span(driver, name, arguments) if tracing.tracer else tracing.NO_SPAN:
        return await _call(driver, name, arguments)


def _span(driver: object, name: str, arguments: tuple[object, ...]) -> tracing.Span:
    """Only for what the driver has written itself, and not for what goes on all the time."""
    if name in ("health", "watch_devices") or getattr(getattr(driver, name), "__module__", "") == _DEFAULTS:
        return tracing.NO_SPAN
    attributes = {"kubedevice.driver": getattr(driver, "name", "")}
    given = arguments[0] if arguments and isinstance(arguments[0], list) else arguments
    if grants := [each for each in given if isinstance(each, Grant)]:
        if claim := grants[0].claim:  # the device plugin API has none
            attributes["kubedevice.claim"] = f"{claim.namespace}/{claim.name}"
        attributes["kubedevice.device"] = ",".join(each.device.name for each in grants)
    return tracing.span(name, attributes)


async def _call(driver: object, name: str, arguments: tuple[object, ...]) -> Any:
    method = getattr(driver, name)
    try:
        if inspect.iscoroutinefunction(method):
            return _collected(await method(*arguments))
        result = await in_daemon_thread(lambda: _collected(method(*arguments)), name)
        if inspect.isasyncgen(result):
            return [each async for each in result]
        return await result if inspect.isawaitable(result) else result
    except (DriverError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        log.debug("%s failed", name, exc_info=error)
        where = place(error, source_files(type(driver)))
        raise DriverError(f"{name}() raised {summary(error)}" + (f" ({where})" if where else "")) from error


def _collected(result: Any) -> Any:
    return list(result) if inspect.isgenerator(result) else result
