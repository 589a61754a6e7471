"""The `tokenmill` command. Each command imports what it needs, so that `--help` and mistakes answer at once."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from tokenmill.errors import DryRun, SettingError, TokenmillError
from tokenmill.wording import duration
from tokenmill_run.cli.console import remark, say, set_up_logging
from tokenmill_run.cli.startup import INTERRUPTED, tune_process
from tokenmill_run.interrupts import was_interrupted

app = typer.Typer(
    help="Turn a raw corpus into training-ready shards.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobPath = Annotated[str, typer.Argument(metavar="JOB", help="The job's YAML file.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace another job's output, at the end.")]
Append = Annotated[bool, typer.Option("--append", help="Add the files that are new to the output.")]
OutPath = Annotated[str, typer.Argument(metavar="OUT", help="A job's output folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and libraries' warnings.")]


@app.command()
def run(
    job: JobPath,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    append: Append = False,
    debug: Debug = False,
) -> None:
    """Run a job. The same command again resumes it, or repairs its output."""
    started = time.monotonic()
    with _reporting(debug, "Stopped. Finished shards are kept: run the same command to resume."):
        from tokenmill_beam.job.file import JobFile

        file = JobFile(job, overrides or ())
        from tokenmill_run.cli.head_start import warming_tokenizer

        tokenizer = warming_tokenizer(file)
        from tokenmill_run.cli.summary import summarize
        from tokenmill_run.launch import launch, prepared

        with prepared(file, owns_process=True, tokenizer=tokenizer) as (plan, get_runner):
            path, manifest, was_complete = launch(plan, get_runner, overwrite=overwrite, append=append)
        if was_complete:
            say(f"{path} is already complete.")
        else:
            say(f"Wrote {path} in {duration(time.monotonic() - started)}.")
        say(summarize(path, manifest, plan.corpus.passed_over, plan.unread_fields))


@app.command()
def vocab(job: JobPath, overrides: Overrides = None, overwrite: Overwrite = False, debug: Debug = False) -> None:
    """Only build the tokenizer. A later run keeps it."""
    with _reporting(debug):
        from tokenmill_beam.job.file import JobFile
        from tokenmill_run.cli.summary import summarize_tokenizer
        from tokenmill_run.launch import build_tokenizer

        folder, spec = build_tokenizer(JobFile(job, overrides or ()), overwrite=overwrite, owns_process=True)
        say(f"The tokenizer is in {folder}.\n{summarize_tokenizer(spec)}")


@app.command()
def compare(
    job: JobPath,
    tokenizers: Annotated[list[str], typer.Argument(metavar="TOKENIZER...", help="Hub ids, folders or files.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Encode a sample of each of a job's sources with each tokenizer, and show how many tokens that takes."""
    with _reporting(debug):
        from tokenmill_beam.job.file import JobFile
        from tokenmill_run.cli.compare_command import show_comparison

        show_comparison(JobFile(job, overrides or (), tokenizers[0]), tokenizers, as_json)


@app.command()
def plan(
    job: JobPath,
    overrides: Overrides = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Plan for a run with this flag.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Plan for a run with this flag.")] = False,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Check a job, estimate its result from a sample, and say what a run would do to the output."""
    with _reporting(debug):
        from tokenmill_beam.job.file import JobFile
        from tokenmill_run.cli.plan_command import show_plan

        show_plan(JobFile(job, overrides or ()), overwrite, append, as_json)


@app.command()
def inspect(
    out: OutPath,
    row: Annotated[int | None, typer.Option(metavar="N", help="Show this row in full, counting from 0.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Show this split, and count rows in it.")] = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Show an output's totals, and rows token by token."""
    with _reporting(debug):
        from tokenmill_run.cli.output_commands import show_output

        show_output(out, row, split, as_json)


@app.command()
def trace(
    out: OutPath,
    row: Annotated[int | None, typer.Option(metavar="N", help="Name the records of this row, from 0.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Count rows in this split.")] = None,
    record: Annotated[str | None, typer.Option(metavar="FILE:LINE", help="Say what became of this record.")] = None,
    id_: Annotated[str | None, typer.Option("--id", metavar="ID", help="The same, by its input.id.")] = None,
    text: Annotated[str | None, typer.Option(metavar="STRING", help="Find the rows that hold this text.")] = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Find the records of a row, or the rows of a record or a text."""
    with _reporting(debug):
        from tokenmill_run.cli.trace_command import show_trace

        show_trace(out, row, split, record, id_, text, as_json)


@app.command()
def verify(out: OutPath, as_json: AsJson = False, debug: Debug = False) -> None:
    """Check every shard against the manifest."""
    with _reporting(debug):
        from tokenmill_run.cli.output_commands import show_faults

        raise typer.Exit(0 if show_faults(out, as_json) else 1)


@app.command()
def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    from tokenmill_beam.job.json_schema import json_schema

    say(json.dumps(json_schema(), indent=1))


@contextlib.contextmanager
def _reporting(debug: bool, on_interrupt: str = "Stopped.") -> Iterator[None]:
    set_up_logging(debug)
    try:
        yield
    except KeyboardInterrupt:
        remark(on_interrupt)
        raise typer.Exit(INTERRUPTED) from None
    except DryRun:
        say("The dry run passed. Nothing was submitted.")
    except typer.Exit:
        raise
    except Exception as error:
        if was_interrupted():  # A library that is interrupted, or a worker process, may fail in a way of its own.
            remark(on_interrupt)
            raise typer.Exit(INTERRUPTED) from None
        if debug:
            raise
        remark(f"Error: {_describe(error)}")
        raise typer.Exit(2 if isinstance(error, SettingError) else 1) from None


def _describe(error: Exception) -> str:
    if isinstance(error, TokenmillError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}\nOnce that is mended, the same command carries on from what is finished."
    if isinstance(error, MemoryError):
        return "out of memory. Fewer runner.workers or a smaller output.shard_size need less."
    return f"{type(error).__name__}: {error}\nRun with --debug for the traceback."


def main() -> None:
    tune_process()
    try:
        app()
    except SystemExit as ending:
        # Every file is closed by now. Python's own shutdown would wait for Beam's threads and unload LLVM.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        status = ending.code if isinstance(ending.code, int) else 0
        os._exit(INTERRUPTED if status and was_interrupted() else status)
