"""The `doctor` command."""

from pathlib import Path

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import print_json
from salience.cli.store_access import get_store_config
from salience.utils.escaping import to_single_line

_LEVEL_COLORS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command("doctor")
@json_option
@store_options
def run_doctor(as_json: bool) -> None:
    """Check the store, model, repository and clients.

    Each problem is printed with its fix, and nothing is repaired. The exit status is 1 if there is
    a fault.
    """
    from salience.agents.diagnostics import run_diagnostics

    findings = run_diagnostics(get_store_config(), Path.cwd())
    has_fault = any(finding.level == "fault" for finding in findings)
    if as_json:
        print_json({"ok": not has_fault, "findings": [finding.to_json() for finding in findings]})
    else:
        for finding in findings:
            level = click.style(f"{finding.level:<9}", fg=_LEVEL_COLORS[finding.level])
            click.echo(f"{level}{finding.area:<12}{to_single_line(finding.detail)}")
            if finding.fix:
                click.echo(f"{'':<21}Fix: {to_single_line(finding.fix)}")
    if has_fault:
        raise click.exceptions.Exit(1)
