"""`rinr tools`: what loads, what does not and why, and what a request gets."""

from typing import Annotated

from typer import Option

from rinr.cli.options import ConfigFile, Settings, config_from
from rinr.cli.terminal import progress, say

USES = {"anywhere": "read-only", "sandbox": "in the sandbox", "live": "live conversations only"}


def tools(
    config: ConfigFile = None,
    settings: Settings = None,
    request: Annotated[str | None, Option("--for", help="Show the tools in this request's prompt.")] = None,
) -> None:
    """List the tools that a config loads, and what it leaves out."""
    from rinr_core.agent.toolbox.catalogue import read_catalogue
    from rinr_core.agent.tools import load_tools
    from rinr_core.records import Task

    loaded = config_from(config, settings)
    own = load_tools(loaded.tools)
    with progress("Loading tools"):
        catalogue = read_catalogue(loaded.toolbox, loaded.sandbox)
    if request is not None:
        for tool in loaded.grounds(own, live=True).tools_for(Task(id="", instruction=request, rubric=())).values():
            say(tool.usage)
        return
    rows = dict.fromkeys(own, "pure")
    rows |= {name: f"{USES[tool.entry.use]}, from {tool.entry.origin}" for name, tool in catalogue.named(own).items()}
    for name, use in rows.items():
        say(f"{name:<{max(map(len, rows))}}  {use}")
    for name, why in catalogue.left_out.items():
        say(f"Left out {name}: {' '.join(why.split())}")
    say(f"Loaded: {len(rows):,}. Left out: {len(catalogue.left_out):,}.")
    catalogue.require_servers()
