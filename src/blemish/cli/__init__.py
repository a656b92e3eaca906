"""The `blemish` command: parse, call, print."""

import os
import sys

import typer

import blemish
from blemish.cli import (
    anchors,
    audit,
    calibrate,
    compare,
    convert,
    demo,
    evaluate,
    explain,
    export,
    label,
    models,
    predict,
    serve,
    study,
    survey,
    train,
)
from blemish.cli.terminal import note, show_library_messages
from blemish.core.errors import BlemishError, naming_missing_extra

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(demo.demo, audit.audit, label.label, convert.convert, train.train, evaluate.evaluate, predict.predict),
    *(calibrate.calibrate, serve.serve, serve.corrections, survey.survey, survey.grid, survey.compare_surveys),
    *(explain.explain, export.export, anchors.anchors, compare.compare, study.study, models.models),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Find surface defects in photographs."""
    if version:
        print(blemish.__version__)
        raise typer.Exit


def main() -> None:
    """Run the command. Exit with 0 when done, 1 when some inputs could not be read, and 2 when refused."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # work is spread over images; its threads would only compete
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    show_library_messages()
    # Typer would expand every argument on Windows, patterns and tokens too. Only paths need what its shells leave out.
    arguments = [os.path.expanduser(a) if a.startswith(("~/", "~\\")) else a for a in sys.argv[1:]]  # noqa: PTH111
    try:
        with naming_missing_extra():
            app(arguments, windows_expand_args=False)
    except BlemishError as error:
        note(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        place = f"{os.fsdecode(error.filename2 or error.filename)}: " if error.filename else ""
        in_use = " Close any program that has it open." if isinstance(error, PermissionError) else ""
        note(f"Error: {place}{error.strerror or error}. Check the path, its permissions and the free space.{in_use}")
        sys.exit(2)
