"""The command line. Each command parses and prints, and imports its work only when it runs."""

from __future__ import annotations

import gc
import os
import signal
import sys
from typing import NoReturn

import click

from orchestrator import __version__
from orchestrator.cli import analyze, build, history, run, setup, shipping, store, tune
from orchestrator.cli.printing import refuse
from orchestrator.errors import InfrastructureError, InputError, OrchestratorError, from_os_error
from orchestrator.report import listeners


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def cli() -> None:
    """Exports and runs ExecuTorch models in sealed containers, on runners from the same revision.

    Exit status: 0 all well, 1 something under test failed, 2 bad input, 3 the infrastructure failed,
    130 interrupted.
    """


for group in (analyze, build, history, run, setup, shipping, store, tune):
    for command in group.COMMANDS:
        cli.add_command(command)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    as_json = "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments)
    if os.name == "nt":
        refuse("orchestrator does not run on Windows itself", "Run it in WSL 2: `wsl --install`.", as_json)
        sys.exit(InfrastructureError.exit_status)
    for number in (signal.SIGTERM, signal.SIGHUP):  # A cancelled CI job deserves Ctrl-C's clean-up.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    gc.set_threshold(200_000)  # Nearly all that is made stays to the end, so looking for garbage often is a waste.
    status = _run(arguments, as_json)
    gc.freeze()  # Python's own search for garbage as it exits is a tenth of a cached run.
    sys.exit(status)


def _run(arguments: list[str], as_json: bool) -> int:
    error: OrchestratorError
    try:
        with listeners.shown():
            return cli.main(arguments, "orchestrator", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as help_:
        help_.show()
        return InputError.exit_status
    except click.UsageError as usage:
        error = InputError(
            usage.format_message(), f"See `{usage.ctx.command_path if usage.ctx else 'orchestrator'} --help`."
        )
    except (click.Abort, KeyboardInterrupt):
        refuse("interrupted", "Finished steps are kept: run the same command to go on.", as_json)
        return 130
    except OrchestratorError as known:
        error = known
    except OSError as unexpected:
        error = from_os_error(unexpected)
    refuse(error.message, error.remedy, as_json)
    return error.exit_status
