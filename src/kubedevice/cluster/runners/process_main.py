"""What runs in a driver's own process. `DriverProcess` is the other end of its control socket."""

import contextlib
import json
import os
import socket
import sys
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from kubedevice.cluster.runners.in_process import InProcess
    from kubedevice.drivers.loading import Loaded


def _tell(control: TextIO, **message: object) -> None:
    with contextlib.suppress(OSError):
        print(json.dumps(message), file=control, flush=True)


async def _serve_nodes(
    runner: "InProcess", loaded: "Loaded", nodes: list[list[Any]], incoming: TextIO, outgoing: TextIO
) -> None:
    import asyncio

    from kubedevice.cluster.runners import DriverNode
    from kubedevice.model.problems import InputError
    from kubedevice.sdk.api.errors import source_files
    from kubedevice.sdk.daemon.watchdog import watchdog
    from kubedevice.system.tasks import Background, in_daemon_thread
    from kubedevice.wire.traces import as_environment_says

    async def serve() -> None:
        try:
            _tell(outgoing, names=await runner.serve([DriverNode(*each) for each in nodes], 0))
            while await in_daemon_thread(incoming.readline, "control"):
                try:
                    await runner.release(0)
                    _tell(outgoing)
                except InputError as error:
                    _tell(outgoing, error=str(error))
        finally:
            await runner.stop()

    stop = asyncio.Event()
    own_files = {file for each in loaded.parts for file in source_files(type(each))}
    with watchdog(stop.set, own_files), as_environment_says(loaded.name):
        async with Background() as background:
            background.start(serve())
            await stop.wait()


async def _survey(loaded: "Loaded", node_name: str) -> list[dict[str, Any]]:
    from kubedevice.drivers.survey import survey

    devices = [] if loaded.driver is None else await survey(loaded.driver, node_name)
    if loaded.controller is not None:
        from kubedevice.drivers.pool_survey import survey_pools

        devices += await survey_pools(loaded.controller)
    return devices


def _serve(
    spec: str, options: dict[str, str], only_driver: bool, log_level: str, incoming: TextIO, outgoing: TextIO
) -> None:
    import asyncio
    import logging

    import kubedevice.sdk.dra.server  # noqa: F401 (now, while the parent is still loading)
    from kubedevice.cluster.runners.in_process import InProcess
    from kubedevice.drivers.lookup import find_classes
    from kubedevice.drivers.options import options_for
    from kubedevice.model.problems import InputError
    from kubedevice.sdk.api.errors import DriverError

    logging.basicConfig(level=log_level.upper(), format=f"driver {spec.replace('%', '%%')}: %(message)s")
    for library in ("asyncio", "grpc"):
        logging.getLogger(library).setLevel(max(logging.WARNING, logging.root.level))
    try:
        classes = find_classes(spec)
        known = {key: value for each in classes if each for key, value in options_for(each, options).items()}
        in_process = InProcess.of(spec, classes, taken := options if only_driver else known)
        loaded = in_process.load_now()
        _tell(
            outgoing,
            name=loaded.name,
            classes=in_process.classes,
            resources=in_process.extended_resources,
            options=list(taken),
            parts=[in_process.has_driver, in_process.has_controller, in_process.binds],
        )
        request = json.loads(incoming.readline())
        # Unlike `asyncio.run`, this answers before it waits for tasks that the driver has left behind.
        with asyncio.Runner() as runner:
            if "nodes" in request:
                runner.run(_serve_nodes(in_process, loaded, request["nodes"], incoming, outgoing))
            else:
                _tell(outgoing, devices=runner.run(_survey(loaded, request["name"])))
    except (InputError, DriverError) as error:
        _tell(outgoing, error=str(error))


def main() -> None:
    spec, options, only_driver, log_level, control = json.loads(sys.argv.pop())
    os.set_inheritable(control, False)
    channel = socket.socket(fileno=control)
    _serve(spec, options, only_driver, log_level, channel.makefile("r"), channel.makefile("w"))


if __name__ == "__main__":
    main()
