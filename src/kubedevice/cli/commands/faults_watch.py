"""`kubedevice faults watch`."""

import sys
from contextlib import suppress

from kubedevice.cli.command_options import FaultsWatchOptions
from kubedevice.cli.options import parse_listen
from kubedevice.cli.signals import run_until_interrupted
from kubedevice.remedy import daemon
from kubedevice.remedy.controller import Controller
from kubedevice.system.telemetry.logs import start_logging


def watch(options: FaultsWatchOptions) -> int:
    policy, connection = options.faults.policy(options.taint_nodes), options.connection
    address = parse_listen(options.listen) if options.listen else None
    start_logging(options.log_level, options.log_format, sys.stderr)
    lease_namespace = None if options.dry_run or options.no_leader_election else options.namespace
    settings = daemon.Options(connection.kubeconfig, connection.context, lease_namespace, address)
    work = daemon.watch(settings, lambda client: Controller(client, policy, options.faults.clusterd, options.dry_run))
    with suppress(SystemExit):  # a signal is how it is meant to end
        run_until_interrupted(work)
    return 0
