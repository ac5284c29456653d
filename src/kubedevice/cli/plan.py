"""`kubedevice plan`."""

import click

from kubedevice.cli import options


@click.command()
@options.files
@options.namespace
@options.output
def plan(files: tuple[str, ...], namespace: str, output: str) -> int:
    """Show which pod gets which devices. Nothing is started.

    Pods are placed in input order, on the nodes and devices that the input describes. To plan against a
    cluster, add its objects:

    \b
      kubectl get nodes,deviceclasses,resourceslices,resourceclaims,pods -A -o yaml |
        kubedevice plan -f - -f my-pod.yaml
    """
    import gc

    # Nearly all that is allocated lives to the end, so collecting would only walk it again and again.
    gc.disable()
    from kubedevice.cli.loading import load_scenario
    from kubedevice.cli.report import PodReport, report
    from kubedevice.placement.planning import Planner

    scenario = load_scenario(files, namespace)
    outcomes = {pod.key: outcome for pod, outcome in Planner(scenario).place_all()}
    return report([PodReport(pod, outcomes[pod.key]) for pod in scenario.pods], output)
