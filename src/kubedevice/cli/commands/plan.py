"""`kubedevice plan` and `kubedevice why`."""

import click

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.analysis.answers import Plan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.planning import answer
from kubedevice.analysis.question import Question, kubectl_for
from kubedevice.cli.command_options import PlanOptions, WhyOptions
from kubedevice.cli.inputs import gather_inputs
from kubedevice.cli.program import is_kubectl_plugin
from kubedevice.cli.render import progress_bar, show, warn
from kubedevice.cli.render.plan import report
from kubedevice.cli.render.why import report_reasons
from kubedevice.manifests.files import read_config_file
from kubedevice.model.releases import parse_release
from kubedevice.simulation.what_if import WhatIf


def plan(options: PlanOptions) -> int:
    if options.output != "html":
        result, namespace = _ask(options, _question(options, headroom=options.headroom))
        return report(result, options.output, options.everything, namespace)
    if options.headroom:
        raise click.UsageError("-o html does not show --headroom")
    from kubedevice.usage.page import plan_page

    question = _question(options)
    with progress_bar(options.sources.files) as progress:
        result, page = plan_page(_gather(options), question, progress)
    warn(*result.warnings)
    show(page)
    return int(not result.fits)


def why(options: WhyOptions) -> int:
    question = _question(options, explain=True, pod=options.pod)
    result, namespace = _ask(options, question)
    return report_reasons(result, options.output, options.everything, namespace)


def _question(
    options: PlanOptions | WhyOptions, explain: bool = False, pod: str = "", headroom: bool = False
) -> Question:
    given, connection = options.scheduling, options.sources.connection
    return Question(
        None if given.release is None else parse_release(given.release),
        given.budget or DEFAULT_BUDGET,
        explain,
        pod,
        headroom,
        WhatIf(given.add_nodes, given.without),
        ",".join(given.gates),
        read_config_file(given.scheduler_config) if given.scheduler_config else None,
        gang=given.gang,
        within=given.within,
        policy=given.policy,
        nodes_needed=given.nodes_needed,
        make_room=given.make_room,
        force=given.force,
        delete_emptydir_data=given.delete_emptydir_data,
        kubectl=kubectl_for(connection.kubeconfig, connection.context),
    )


def _gather(options: PlanOptions | WhyOptions) -> Inputs:
    inputs = gather_inputs(options.sources, live_by_default=is_kubectl_plugin())
    if options.all_namespaces:
        inputs.is_namespace_chosen = False
    elif is_kubectl_plugin() and not inputs.written() and not options.scheduling.without:
        # kubectl keeps to the context's namespace. But what a change does to the cluster may show in any.
        inputs.is_namespace_chosen = True
    return inputs


def _ask(options: PlanOptions | WhyOptions, question: Question) -> tuple[Plan, str | None]:
    """The answer, and the namespace of the cluster to which it is limited, if any."""
    with progress_bar(options.sources.files) as progress:
        inputs = _gather(options)
        result = answer(inputs, question, progress)
    warn(*result.warnings)
    return result, inputs.namespace if inputs.is_live and inputs.is_namespace_chosen else None
