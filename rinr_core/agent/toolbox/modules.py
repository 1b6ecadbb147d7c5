"""The functions of any Python module as tools. No one has declared them pure, so rinr itself never imports them."""

import json
import subprocess
import sys
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from rinr_core.agent.sandbox import bubblewrap
from rinr_core.agent.sandbox.code_tools import Interpreters
from rinr_core.agent.sandbox.mounts import SYSTEM, python_folders
from rinr_core.agent.sandbox.protocol import SandboxSettings
from rinr_core.agent.toolbox.described import Entry
from rinr_core.agent.toolbox.inside import DONE, FAILED
from rinr_core.agent.toolbox.settings import ToolboxSettings
from rinr_core.agent.tools import ToolError
from rinr_core.errors import BadInput

INSIDE = files("rinr_core.agent.toolbox").joinpath("inside.py").read_text(encoding="utf-8")
SHOWN_AT = "/toolbox"
# Finding a top-level name imports nothing. The current folder goes last, so that it hides no installed package.
LOCATE = """
import sys
sys.path.append(sys.path.pop(0))
import importlib.util, json, os
specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:]}
places = {name: [*(spec.submodule_search_locations or ()), spec.origin][0] for name, spec in specs.items() if spec}
places = {name: os.path.abspath(place) for name, place in places.items() if place and os.path.exists(place)}
print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, places]))
"""


class Modules:
    """Where they are, and what a sandbox must show for their Python to import them."""

    def __init__(self, settings: ToolboxSettings, sandbox: SandboxSettings) -> None:
        if problem := bubblewrap.problem() if sandbox.kind in ("auto", "bubblewrap") else "sandbox.kind is another":
            raise BadInput(f"toolbox.modules run only under bubblewrap, and {problem}.")
        self._seconds = sandbox.seconds
        self._python, prefix, base_prefix, places = _located(settings)
        self.shown = {folder: folder for folder in python_folders(self._python, prefix, base_prefix)}
        self._folders: list[str] = []
        self._roots: dict[str, tuple[str, str | None]] = {}  # the name to import each source by, and its place inside
        for number, source in enumerate(settings.modules):
            # A file or package is shown alone: the folder around it may hold keys, or the tasks' references.
            folder = f"{SHOWN_AT}/{number}"
            if source.endswith(".py"):
                if not (file := Path(source).expanduser()).is_file():
                    raise BadInput(f"toolbox.modules: there is no file {source}.")
                self.shown[inside := f"{folder}/{file.name}"] = str(file.resolve())
                self._roots[source] = inside, inside
                continue
            place = places.get(source.partition(".")[0])
            if place and not any(map(Path(place).is_relative_to, (*self.shown, *SYSTEM))):
                outside, place = Path(place).resolve(), f"{folder}/{Path(place).name}"
                self.shown[place] = str(outside)
                self._folders.append(folder)
            self._roots[source] = source, place

    async def read(self, sandbox: SandboxSettings) -> tuple[list[Entry], dict[str, str]]:
        """Their tools, and why each other function or module gives none."""
        entries: dict[str, Entry] = {}
        left_out: dict[str, str] = {}
        interpreters = Interpreters(box := bubblewrap.Bubblewrap(sandbox.showing(self.shown)))

        async def walk(label: str, module: str, place: str | None, version: str = "") -> None:
            try:
                found = json.loads(await self._ask(interpreters, "describe", module))
                version = version or (await self._ask(interpreters, "version", place) if place else module)
            except (ToolError, json.JSONDecodeError) as error:  # the second if it is cut off
                left_out[label] = str(error)
                return
            left_out.update({f"{label}: {name}": why for name, why in found["left_out"].items()})
            for function in found["functions"]:
                home, call = function.pop("home"), partial(self._call, module, function["name"])
                entry = Entry(label, **function, version=version, use="sandbox", call=call)
                entries.setdefault(f"{home} {entry.name}", entry)  # a package often offers its modules' functions too
            for child in found["children"]:
                await walk(child, child, place, version)

        try:
            for source, root in self._roots.items():
                await walk(source, *root)
        finally:
            await box.close()
        return list(entries.values()), left_out

    async def _call(self, module: str, name: str, arguments: dict[str, Any], interpreters: Interpreters | None) -> str:
        assert interpreters
        return await self._ask(interpreters, "call", module, name, arguments)

    async def _ask(self, interpreters: Interpreters, job: str, *arguments: object) -> str:
        """What the job returns, or else what it prints."""
        code = f"{INSIDE}\nanswer({job}, {self._folders!r}, {json.dumps(arguments)!r})"
        printed, done, result = (await interpreters.run("python", code, self._seconds, self._python)).partition(DONE)
        if not done:
            raise ToolError(printed.rpartition(FAILED)[2])
        return result or printed.strip() or "[no output]"


def _located(settings: ToolboxSettings) -> tuple[str, str, str, dict[str, str]]:
    python = settings.python.expanduser().absolute() if settings.python else sys.executable
    names = {source.partition(".")[0] for source in settings.modules if not source.endswith(".py")}
    try:
        ran = subprocess.run([python, "-c", LOCATE, *filter(None, names)], capture_output=True, timeout=60, check=True)
        return json.loads(ran.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise BadInput(f"toolbox.python: {python} is no Python. Name one such as VENV/bin/python.") from error
