"""What runs in a driver's own process. `driver_process` is the other end of its control socket."""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from kubedevice.driver.base import Driver


def _tell(control: TextIO, **message: object) -> None:
    with contextlib.suppress(OSError):
        print(json.dumps(message), file=control, flush=True)


def _die_with_parent(lifeline: int) -> None:
    """The parent never writes, so the read ends only when the parent does, even if that was killed."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


async def _serve_node(
    driver: "Driver", classes: dict[str, str], node: dict[str, str], on_ready: Callable[[], None]
) -> None:
    from kubedevice.driver.daemon import serve
    from kubedevice.wire.paths import NodePaths

    paths, kubeconfig = NodePaths.under(Path(node["root"])), Path(node["kubeconfig"])
    await _create_classes(driver.name, classes, kubeconfig)
    # No pod is submitted before registration here, so publishing need not wait for it.
    await serve(
        driver, node_name=node["name"], paths=paths, kubeconfig=kubeconfig, registration_wait=0, on_ready=on_ready
    )


async def _create_classes(driver: str, classes: dict[str, str], kubeconfig: Path) -> None:
    """Through the API, which checks them as it would on a real cluster. A class in the input comes first."""
    from kubedevice.kube import ApiError, Conflict, connect
    from kubedevice.model.meta import ObjectMeta
    from kubedevice.model.problems import InputError
    from kubedevice.model.slices import CelSelector, DeviceClass, DeviceClassSpec, Selector

    async with connect(kubeconfig) as client:
        for name, expression in classes.items():
            try:
                await client.create(
                    DeviceClass(ObjectMeta(name), DeviceClassSpec((Selector(CelSelector(expression)),)))
                )
            except Conflict:
                continue
            except ApiError as error:
                raise InputError(f"the driver {driver} has a device class that is refused: {error}") from None


def _serve(
    spec: str, options: dict[str, str], only_driver: bool, log_level: str, incoming: TextIO, outgoing: TextIO
) -> None:
    import asyncio
    import logging

    import kubedevice.driver.daemon  # noqa: F401 (now, while the parent is still loading)
    from kubedevice.driver.errors import DriverError
    from kubedevice.drivers.loading import construct, device_classes, find_class
    from kubedevice.drivers.options import options_for
    from kubedevice.model.problems import InputError

    logging.basicConfig(level=log_level.upper(), format=f"driver {spec.replace('%', '%%')}: %(message)s")
    for library in ("asyncio", "grpc", "httpcore2", "httpx2"):
        logging.getLogger(library).setLevel(max(logging.WARNING, logging.root.level))
    try:
        driver_class = find_class(spec)
        taken = options if only_driver else options_for(driver_class, options)
        driver = construct(spec, driver_class, taken)
        classes = device_classes(spec, driver)
        _tell(outgoing, name=driver.name, classes=classes, options=list(taken))
        node = json.loads(incoming.readline())
        # Unlike `asyncio.run`, this answers before it waits for tasks that the driver has left behind.
        with asyncio.Runner() as runner:
            if "root" in node:
                runner.run(_serve_node(driver, classes, node, lambda: _tell(outgoing)))
            else:
                from kubedevice.drivers.survey import survey

                _tell(outgoing, devices=runner.run(survey(driver, node["name"])))
    except (InputError, DriverError) as error:
        _tell(outgoing, error=str(error))


def main() -> None:
    spec, options, only_driver, log_level, control, lifeline = json.loads(sys.argv.pop())
    for descriptor in (control, lifeline):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    channel = socket.socket(fileno=control)
    _serve(spec, options, only_driver, log_level, channel.makefile("r"), channel.makefile("w"))


if __name__ == "__main__":
    main()
