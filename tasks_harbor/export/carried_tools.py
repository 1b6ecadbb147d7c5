"""The user's Python tools, carried in a package as a command. Their files are read here, never run."""

import ast
import importlib.util
import sys
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from rinr_core.agent.sandbox.code_tools import LANGUAGES
from rinr_core.errors import BadInput
from rinr_core.files import read_text
from rinr_core.records import WORK, Task
from rubrics.grading import tools_needed
from rubrics.verifier.attempt import CALLS
from tasks_harbor.packages import ASSETS, TOOL_FOLDER, Contents

COMMAND = f'''"""Calls a tool and notes the call: python3 call.py TOOL JSON"""

import asyncio, inspect, json, pathlib, runpy, sys, types

tools, here = {{}}, pathlib.Path(__file__).parent
marker = lambda function: tools.setdefault(function.__name__, function)
sys.modules["rinr"] = types.SimpleNamespace(pure_tool=marker, Fault=RuntimeError)
modules = [runpy.run_path(str(path)) for path in sorted(here.glob("tools_*.py"))]
name, arguments = sys.argv[1], json.loads(sys.argv[2] if len(sys.argv) > 2 else "{{}}")
result = tools[name](**arguments)
result = asyncio.run(result) if inspect.iscoroutine(result) else result
with open(here.parent / "{CALLS}", "a") as log:
    print(json.dumps({{"tool": name, "arguments": arguments}}), file=log)
print(result if isinstance(result, str) else json.dumps(result, default=str))
'''


class Carried(NamedTuple):
    files: Contents
    image: str | None  # None if the files hold a Dockerfile
    note: str


class CarriedTools:
    def __init__(self, sources: Iterable[str], image: str, redact: Callable[[str], str]) -> None:
        self._image, self._files = image, {"call.py": COMMAND}
        self._usages: dict[str, str] = {}
        imported: set[str] = set()
        for number, path in enumerate(map(_file_of, sources), 1):
            self._files[f"tools_{number}.py"] = redact(source := read_text(path))
            try:
                nodes = list(ast.walk(ast.parse(source)))
            except SyntaxError as error:
                raise BadInput(f"{path}, line {error.lineno}: {error.msg}.") from error
            imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
            imported |= {"." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)}
            for node in nodes:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and "pure_tool" in "".join(
                    map(ast.unparse, node.decorator_list)
                ):
                    summary = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
                    self._usages[node.name] = f"{node.name}({ast.unparse(node.args)}) {summary}".strip()
        self._requirements = _requirements({name.partition(".")[0] or name for name in imported})

    def lacks(self, task: Task) -> set[str]:
        return _wanted(task) - self._usages.keys()

    def for_task(self, task: Task) -> Carried:
        if not _wanted(task) or self.lacks(task):
            return Carried({}, self._image, "")
        files: Contents = {f"{ASSETS}/{TOOL_FOLDER}/{name}": text for name, text in self._files.items()}
        command = f"""python3 {WORK}/{TOOL_FOLDER}/call.py TOOL '{{"parameter": "value"}}'"""
        note = f" Call a tool with `{command}`. The tools: {'; '.join(self._usages.values())}."
        if not self._requirements:
            return Carried(files, self._image, note)
        steps = [f"FROM {self._image}", f"RUN pip install {' '.join(self._requirements)}", f"COPY .{WORK} {WORK}"]
        return Carried({**files, "environment/Dockerfile": "\n".join([*steps, f"WORKDIR {WORK}", ""])}, None, note)


def _wanted(task: Task) -> set[str]:
    return tools_needed(task) - LANGUAGES.keys()


def _file_of(source: str) -> Path:
    try:
        spec = None if source.endswith(".py") else importlib.util.find_spec(source)
    except (ImportError, ValueError):
        spec = None
    return Path(spec.origin if spec and spec.origin else source)


def _requirements(modules: set[str]) -> list[str]:
    if not (needed := modules - sys.stdlib_module_names - {"rinr"}):
        return []
    providers = metadata.packages_distributions()
    if unknown := needed - providers.keys():
        raise BadInput(f"A tool imports {min(unknown)}, which is no installed package, so a bundle cannot carry it.")
    return sorted(
        {f"{name}=={metadata.version(name).partition('+')[0]}" for module in needed for name in providers[module]}
    )
