from __future__ import annotations

from typing import Any

import click

from cloudpulse.agent.check import check_machine
from cloudpulse.agent.look import Look
from cloudpulse.cli import options, output
from cloudpulse.cli.status_line import status_line
from cloudpulse.diagnose.checks.health import Action
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.report.health import health_json, health_lines


@click.command(context_settings={"allow_extra_args": True})
@click.option("--pid", "-p", metavar="PID", type=options.Pid(), help="Also say what holds this job back.")
@click.option(
    "--duration",
    metavar="S",
    type=options.Seconds(1.0),
    help="Sample or load for this long. Default with --pid: until the answer is clear, and under 20 s.",
)
@click.option(
    "--load", is_flag=True, help="Load the machine for under a minute: keep it, fix it or replace it?"
)
@click.option(
    "--data",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="With --load: also read from the storage that holds DIR.",
)
@click.option("--against", metavar="FILE", help="With --load: also compare with a good machine's --json.")
@click.option("--python", metavar="PATH", help="With --load: the interpreter whose PyTorch loads the GPUs.")
@click.option("--force", is_flag=True, help="With --load: even beside a training job, or on a GPU in use.")
@options.hourly_cost
@options.host_root
@options.as_json
def check(
    pid: int | None,
    duration: float | None,
    load: bool,
    hourly_cost: float | None,
    host_root: str,
    as_json: bool,
    **of_load: Any,
) -> None:
    """Check the machine, and where a job's time goes.

    It exits with 1 if a check fails. Warnings alone do not. Ctrl-C gives the answer so far, or stops a load.
    """
    options.refuse_arguments(pid)
    if load and pid:
        raise CloudPulseError("--load tests the machine, and --pid looks at a job. Give one of them.")
    if not load and (given := [name for name, value in of_load.items() if value]):
        raise CloudPulseError(f"--{given[0]} is an option of --load. Give that too.")
    with status_line() as show:
        if load:
            from cloudpulse.agent.load import check_load

            health = check_load(host_root, duration, show=show, **of_load)
        else:
            health = check_machine(
                pid, host_root, duration, hourly_cost, lambda *state: show(_so_far(*state))
            )
    output.show_by(health_json, health_lines, health, as_json)
    if health.failed:
        raise SystemExit(1)
    if health.delivery and health.delivery.action is Action.UNKNOWN:
        raise SystemExit(CloudPulseError.exit_status)


def _so_far(look: Look, most_seconds: float) -> str:
    doing = "Waiting for its first step" if look.is_starting else "Sampling"
    return f"{doing}: {look.seconds:.0f} s of at most {most_seconds:.0f}, {look.stacks:,} stacks. Ctrl-C answers now."
