"""What runs in a driver's own process. `driver_process` is the other end of its control socket."""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import TextIO


def _tell(control: TextIO, **message: object) -> None:
    with contextlib.suppress(OSError):
        print(json.dumps(message), file=control, flush=True)


def _die_with_parent(lifeline: int) -> None:
    """The parent never writes, so the read ends only when the parent does, even if that was killed."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _serve(
    spec: str, options: dict[str, str], only_driver: bool, log_level: str, incoming: TextIO, outgoing: TextIO
) -> None:
    import asyncio
    import logging

    from kubedevice.driver.daemon import serve
    from kubedevice.driver.errors import DriverError
    from kubedevice.drivers.loading import construct, find_class
    from kubedevice.drivers.options import options_for
    from kubedevice.model.problems import InputError
    from kubedevice.wire.paths import NodePaths

    logging.basicConfig(level=log_level.upper(), format=f"driver {spec.replace('%', '%%')}: %(message)s")
    for library in ("asyncio", "grpc", "httpcore2", "httpx2"):
        logging.getLogger(library).setLevel(max(logging.WARNING, logging.root.level))
    try:
        driver_class = find_class(spec)
        taken = options if only_driver else options_for(driver_class, options)
        driver = construct(spec, driver_class, taken)
        _tell(outgoing, name=driver.name, options=list(taken))
        node = json.loads(incoming.readline())
        paths, kubeconfig = NodePaths.under(Path(node["root"])), Path(node["kubeconfig"])
        # No pod is submitted before registration here, so publishing need not wait for it.
        asyncio.run(
            serve(
                driver,
                node_name=node["name"],
                paths=paths,
                kubeconfig=kubeconfig,
                registration_wait=0,
                on_ready=lambda: _tell(outgoing),
            )
        )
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
