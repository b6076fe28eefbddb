"""The command line. Commands import torch only when they run, so that help and listings are instant."""

import io
import logging
import signal
import sys
from typing import Any

import click

from adakit.cli import checking, listing, measuring, plugins, sharing, training, using
from adakit.errors import InputError, RunError, unknown
from adakit.plugin.faults import blaming_plugins

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130  # exit statuses, as shells and click use them


class _Commands(click.Group):
    """Maps errors to messages and exit statuses."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise unknown("command", args[0], self.commands)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with blaming_plugins():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, RunError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(_BAD_INPUT if isinstance(error, InputError) else _FAILED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the progress display stands in for the stream while it runs.
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="adakit")
@click.pass_context
def main(context: click.Context) -> None:
    """Adapt an image model to a new condition, using unlabelled images of it."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("adakit"), _ToStandardError()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    context.call_on_close(lambda: log.removeHandler(handler))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    context.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))


for command in (
    training.run, training.resume, training.sweep, using.evaluate, using.predict, checking.check, sharing.export,
    sharing.report, plugins.list_plugins, plugins.new_plugin, listing.splits, listing.cache, measuring.compare,
    measuring.bench,
):  # fmt: skip
    main.add_command(command)
