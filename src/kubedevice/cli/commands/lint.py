"""`kubedevice lint`."""

import click

from kubedevice.cli import options


@click.command()
@options.files
@options.namespace
@options.release
@options.output
def lint(files: tuple[str, ...], namespace: str | None, release: str, output: str) -> int:
    """Report every mistake in manifests. No nodes or devices are needed.

    Checks objects as the API server would, selectors, references between objects, and feature gates. Exit status
    1 if there is a finding.
    """
    from kubedevice.analysis import lint as linting
    from kubedevice.cli.render.formats import show_document
    from kubedevice.cli.render.terminal import show, warn
    from kubedevice.manifests.files import read_files
    from kubedevice.model.phrases import counted
    from kubedevice.model.releases import parse_release
    from kubedevice.system.text import printable

    if not files:
        raise click.UsageError("give manifests with -f FILE")
    findings, warnings = linting.lint(read_files(files), namespace or "default", parse_release(release))
    for each in warnings:
        warn(f"{each.file}:{each.line}: {each.message}")
    if output == "text":
        lines = [printable(f"{each.file}:{each.line}: {each.message}") for each in findings]
        show("\n".join([*lines, counted(len(findings), "finding") if findings else "no findings"]))
    else:
        show_document({"findings": [each._asdict() for each in findings]}, output)
    return int(bool(findings))
