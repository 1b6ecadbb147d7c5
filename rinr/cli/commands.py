"""The commands and their options. Each imports what it needs only when it runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from rinr_core.errors import BadInput, RinrError

app = Typer(
    help="Improve an agent's harness and its weights in turn, with honest evidence.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# The stages are the whole loop with parts switched off.
LOOPS: dict[str, tuple[str, dict[str, int]]] = {
    "run": ("The whole loop. With no config and no tasks: the quickstart.", {}),
    "evolve": ("Evolve the harness only.", {"cycles": 1, "train.updates": 0}),
    "train": ("Train the policy only.", {"cycles": 1, "evolve.steps": 0}),
    "eval": ("Score a model and a harness on the test split.", {"cycles": 0}),
}


def _loop_command(fixed: dict[str, int]) -> Callable[..., None]:
    def command(
        config: Annotated[Path | None, Argument(help="A YAML config.")] = None,
        named_config: Annotated[Path | None, Option("--config", help="The same as CONFIG.")] = None,
        tasks: Annotated[str | None, Option(help="A table, logs, or a folder of task packages.")] = None,
        model: Annotated[str | None, Option(help="A model on the Hub, a model folder or an adapter folder.")] = None,
        harness: Annotated[Path | None, Option(help="The harness folder to start from.")] = None,
        out: Annotated[Path | None, Option(help="The run folder. Default: one under runs/.")] = None,
        settings: Annotated[list[str] | None, Option("--set", help="KEY=VALUE, such as train.updates=40.")] = None,
        dry_run: Annotated[bool, Option("--dry-run", help="Check all input and show the plan; write nothing.")] = False,
    ) -> None:
        from rinr.cli.display import Display
        from rinr.config import load_config, parse_settings
        from rinr.inputs import QUICKSTART, read_inputs

        if config and named_config:
            raise BadInput("Give the config once: as an argument or with --config.")
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise BadInput("rinr trains in one process. Pass --num_processes 1 to accelerate launch.")
        named: dict[str, Any] = {"tasks.path": tasks, "model.name": model, "harness": harness}
        overrides = fixed | parse_settings(settings or []) | {key: value for key, value in named.items() if value}
        path = config or named_config or (None if "tasks.path" in overrides else QUICKSTART)
        try:
            inputs = read_inputs(load_config(path, overrides), out)
            display = Display(inputs)
            display.plan(with_bounds=dry_run)
            if not dry_run:
                from rinr.runner import execute

                with display:
                    summary = execute(inputs, display)
                display.conclusion(summary)
        except KeyboardInterrupt:
            raise RinrError("Stopped. The same command goes on from the last finished step.") from None

    return command


for _name, (_help, _fixed) in LOOPS.items():
    app.command(_name, help=_help)(_loop_command(_fixed))


@app.command()
def report(run: Annotated[Path, Argument(help="A finished run's folder.")]) -> None:
    """Draw a run's report.html again."""
    from rinr.report import write_report
    from rinr_core.store import RunStore

    write_report(store := RunStore(run))
    print(store.report)
