"""The `passviz` program: its table of commands, and the handling of errors and signals.

A command's module is imported only when it runs, so that `passviz --help` is instant.
"""

from __future__ import annotations

import errno
import io
import os
import signal
import sys
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from passviz import signals
from passviz.cli.script_arguments import SCRIPT_ARGS, without_script_arguments
from passviz.errors import InputError, did_you_mean
from passviz.outputs import ForeignFile
from passviz.tools import TOOLS, tool_module

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = {
    "view": "Step through a lowering in the terminal (the default).",
    "demo": "Step through a bundled sample.",
    "record": "Record a lowering to a trace, with no UI.",
    "run": "Run a script or module for real, and record it.",
    "steps": "Print the tree of steps.",
    "show": "Print the graph after a step.",
    "diff": "Print what a step changed.",
    "export": "Draw steps with Graphviz, or write an HTML report.",
    "switches": "List each pass as on or off, or write a switch file.",
    "compare": "Find where two runs first differ, and compare their results.",
    "blame": "Trace a node back to the model's source line.",
    **{name: tool.summary for name, tool in TOOLS.items()},
}

_EXAMPLES = """\b
Examples:
  passviz demo                          take a first look
  passviz model.pt2                     step through the XNNPACK lowering
  passviz check export.py --numerics -- --size small
  passviz model.pt2 --pass my.py:MyPass --watch
  passviz model.pt2 --switch FuseBatchNormPass:off
  passviz record model.pt2 --backend ethos-u55 --quantize -o u55.passviz
  passviz diff u55.passviz --step BroadcastArgsPass

\b
Shell completion (bash here; also zsh_source and fish_source):
  eval "$(_PASSVIZ_COMPLETE=bash_source passviz)"
"""
_SCRIPT_ARGUMENTS = "If that option was meant for the script, put it after --."
_OWN_OPTIONS = ("-h", "--help", "--version")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_INPUT, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in COMMANDS and args[0] not in _OWN_OPTIONS:
            if args[0].isalpha() and not os.path.exists(args[0]) and not ctx.resilient_parsing:
                ctx.fail(_unknown_command(args[0]))
            args = ["view", *args]
        if args and args[0] in COMMANDS and args[0] != "run" and not ctx.resilient_parsing:
            args = [args[0], *without_script_arguments(ctx, _command(args[0]), args[1:])]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        if incomplete.startswith("-"):
            view = _command("view")
            return view.shell_complete(click.Context(view, ctx), incomplete)
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        files = CompletionItem(incomplete, type="file")
        return [files, *(CompletionItem(name, help=COMMANDS[name]) for name in names)]

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            _drop_stdout()
            place = error.filename or "the output"
            with suppress(OSError):
                click.echo(f"error: Cannot write {place}: {error.strerror}.", err=True)
            sys.exit(_BAD_INPUT)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _unwinding_on_signals():
                return super().invoke(ctx)
        except InputError as error:
            from passviz.cli.output import complain

            # Scripts often have an -o of their own, which passviz would take for its option.
            is_for_script = isinstance(error, ForeignFile) and SCRIPT_ARGS in ctx.meta
            complain(f"{error} {_SCRIPT_ARGUMENTS}" if is_for_script else str(error))
            ctx.exit(_BAD_INPUT)
        except click.UsageError as error:
            if SCRIPT_ARGS in ctx.meta and not isinstance(error, click.BadParameter):
                message = f"{error.format_message()} {_SCRIPT_ARGUMENTS}"
                raise click.UsageError(message, error.ctx) from error
            raise
        except signals.Interrupted as interruption:
            ctx.exit(signals.exit_code(interruption.number))
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            _drop_stdout()
            ctx.exit(_BROKEN_PIPE)


def _drop_stdout() -> None:
    """Point stdout at the null device, since Python flushes it once more on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _unwinding_on_signals() -> AbstractContextManager[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C.

    By default they end Python at once, which leaves the cursor hidden and files half written.
    """
    fatal = (number for number in signals.ENDINGS if signal.getsignal(number) is signal.SIG_DFL)
    return signals.handling(dict.fromkeys(fatal, signals.interrupt))


def _command(name: str) -> click.Command:
    if name in TOOLS:
        return tool_module(name, "command").command
    return import_module(f"passviz.cli.commands.{name}").command


def _unknown_command(word: str) -> str:
    return f"There is no command or file {word!r}.{did_you_mean(word, COMMANDS)}"


def _print_versions(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        from passviz.versions import PACKAGES, installed_versions

        versions = installed_versions()
        for package in PACKAGES:
            click.echo(f"{package} {versions.get(package, 'is not installed')}")
        ctx.exit()


@click.group(
    "passviz",
    cls=_Commands,
    epilog=_EXAMPLES,
    subcommand_metavar="SOURCE | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_versions,
    help="Show the versions of passviz, torch and executorch.",
)
def main() -> None:
    """A debugger for torch.fx and ExecuTorch graph passes.

    SOURCE is a .pt2 model, a script (FILE.py or -m MODULE), or a trace that was recorded from one.
    `passviz view --help` lists its options.
    """
