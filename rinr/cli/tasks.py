"""`rinr tasks`: make, check and export task packages."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rinr.cli.options import AsJson, ConfigFile, Settings, config_from, group

app = group("Make, check and export task packages.")

Out = Annotated[Path, Option(help="The folder of task packages. A second run updates it and keeps your edits.")]
Folder = Annotated[Path, Argument(help="A folder of task packages, one package, or a run.")]


@app.command("from-logs")
def from_logs(
    paths: Annotated[list[Path], Argument(help="Log files, folders or zips.")],
    out: Out,
    config: ConfigFile = None,
    settings: Settings = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the summary and the cost; write and send nothing.")
    ] = False,
    preview: Annotated[bool, Option("--preview", help="A dry run that prints all text that would leave.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask before using the endpoint.")] = False,
) -> None:
    """Turn logged conversations into tasks with rubrics."""
    from rinr.task_commands.from_logs import run

    run(paths, out, config_from(config, settings), dry_run=dry_run or preview, preview=preview, confirmed=yes)


@app.command("import")
def import_(
    path: Annotated[Path, Argument(help="A table, a folder of tables, Harbor tasks, or a rubric.")],
    out: Out,
    instruction: Annotated[Path | None, Option(help="For a rubric: the file with its task's instruction.")] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Turn tables, benchmarks, others' Harbor tasks or a rubric into task packages."""
    from rinr.task_commands.importing import run

    run(path, out, instruction, config_from(config, settings))


@app.command()
def check(folder: Folder, config: ConfigFile = None, settings: Settings = None, as_json: AsJson = False) -> None:
    """Run each task's oracle and the cheaters, and look for leaked answers. Exits with 1 if a task fails."""
    from rinr.task_commands.checking import run

    run(folder, config_from(config, settings, folder), as_json)


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, Option(help="The bundle's folder.")],
    include_test: Annotated[bool, Option("--include-test", help="Also the test split.")] = False,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Write a Harbor dataset that needs no rinr."""
    from rinr.task_commands.exporting import run

    run(folder, out, config_from(config, settings, folder), include_test)
