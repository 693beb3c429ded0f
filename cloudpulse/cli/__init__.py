"""One file a command: options in, report out."""

from __future__ import annotations

import importlib
from contextlib import nullcontext
from typing import Any

import click

from cloudpulse.host.busy_cores import giving_way
from cloudpulse.host.rights import hide_secrets
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.text import printable_lines
from cloudpulse.model.version import __version__

COMMANDS = ("watch", "run", "analyze", "compare", "check", "export", "test-alert", "demo")
BESIDE_A_JOB = ("watch", "check")


def _command(name: str) -> click.Command:
    name = name.replace("-", "_")
    command: click.Command = getattr(importlib.import_module(f"cloudpulse.cli.{name}"), name)
    return command


def _with_advice(error: click.NoSuchOption, command: str) -> click.UsageError:
    from cloudpulse.cli.usage import for_option

    advice = for_option(error.option_name, command, {name: _command(name) for name in COMMANDS})
    return click.UsageError(f"No such option {error.option_name!r}. {advice}", error.ctx) if advice else error


class _Commands(click.Group):
    """Imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        with giving_way() if cmd_name in BESIDE_A_JOB else nullcontext():
            return _command(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args and args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from cloudpulse.cli.usage import for_command

            if advice := for_command(args, COMMANDS):
                ctx.fail(f"No such command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        hide_secrets()
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise _with_advice(error, "") from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            raise _with_advice(error, ctx.invoked_subcommand or "") from None
        except CloudPulseError as error:
            click.echo("Error: " + printable_lines(str(error)), err=True)
            ctx.exit(error.exit_status)


@click.group("cloudpulse", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="cloudpulse %(version)s")
def main() -> None:
    """Find out why a training job slowed down, with no change to the job.

    \b
    cloudpulse watch --pid 4121                    # a job that is slow now
    cloudpulse run -- python train.py              # a job about to start
    cloudpulse analyze log.csv --html report.html  # a recording or a log
    """
