"""The entry point: finds the subcommand, and turns every expected failure into one message."""

import gc
import io
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from detector.cli.printing import harmless
from detector.cli.startup import until_exit
from detector.core.errors import DetectError, UsageError, explaining_imports
from detector.core.interrupts import interrupt
from detector.core.own_process import GC_THRESHOLD, ONE_BLAS_THREAD

COMMANDS = (
    *("run", "count", "label", "train", "eval"),
    *("check", "info", "explain", "classify", "convert"),
)


class _Commands(click.Group):
    """Each subcommand is `command` in the module of its name, which imports its work late."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"detector.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explaining_imports(), until_exit:
                return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(harmless(str(error))) from error
        except DetectError as error:
            raise click.ClickException(harmless(str(error))) from error
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}.") from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Try fewer --threads.") from error


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(harmless(record.getMessage()), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="detect-cpu")
def cli() -> None:
    """Find people, faces or your own objects in photos and video, on a CPU.

    Its core is a sliding-window detector: HOG features, a linear SVM trained with hard-negative
    mining, a multi-scale scan with non-max suppression, and scoring by AP at IoU > 0.5.

    \b
    Examples:
      detect run photo.jpg --out found
      detect label my_photos
      detect train my_labelled_photos -o thing.npz
      detect eval my_test_photos -m thing.npz
    """
    log = logging.getLogger("detector")
    log.setLevel(logging.INFO)
    log.handlers = [_AboveBars()]


def main() -> None:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # what matters gets our message
    for name, value in ONE_BLAS_THREAD.items():
        os.environ.setdefault(name, value)
    # `docker stop` and a closed terminal end a job as Ctrl-C does, unless nohup said otherwise.
    for stop in filter(None, (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(stop) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(stop, interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # any name prints in any locale
    gc.set_threshold(GC_THRESHOLD)
    try:
        cli(prog_name="detect")
    finally:
        gc.freeze()  # saves a collection at exit
