"""Python, Bash and R as tools. Each runs in an interpreter that lasts through the episode, in any sandbox.

A sandbox only runs scripts, so an interpreter is a background process that waits on the pipe `go`, runs the file
`code`, and answers on the pipe `done`. The agent's code gets neither pipe as its input or output.
"""

from collections.abc import Iterable, Mapping
from shlex import quote
from typing import Any

from rinr_core.agent.calls import format_call
from rinr_core.agent.sandbox.protocol import DATA, MAX_OUTPUT, Sandbox, SandboxSettings, fingerprint, within
from rinr_core.agent.tools import ToolError, Tools
from rinr_core.files import clean_text, digest
from rinr_core.records import WORK, Asset, Call

STATE, OUTPUTS = "/tmp/.rinr-state", "/tmp/outputs"

PYTHON = """
import _ast, sys
own, sys.modules["__main__"] = sys.modules["__main__"], type(sys)("__main__")
sys.path[0], folder, names = "", sys.argv.pop(), vars(sys.modules["__main__"])
def run(source):
    cell = compile(source, "<code>", "exec", _ast.PyCF_ONLY_AST)
    last = [cell.body.pop()] if cell.body and isinstance(cell.body[-1], _ast.Expr) else []
    exec(compile(cell, "<code>", "exec"), names)
    exec(compile(_ast.Interactive(last), "<code>", "single"), names)
while open(folder + "/go").readline():
    sys.stdout, sys.stderr = (open(folder + "/out", "a", 1, "utf-8") for _ in "oe")
    try:
        run(open(folder + "/code", encoding="utf-8").read())
    except BaseException as error:
        import traceback
        frames = error.__traceback__.tb_next.tb_next
        traceback.print_exception(type(error), error, frames, -3, open(folder + "/out", "a", 1, "utf-8"))
    for stream in sys.stdout, sys.stderr:
        if not getattr(stream, "closed", True):
            stream.flush()
    with open(folder + "/done", "w") as done:
        done.write("\\n")
"""
BASH = """
readonly rinr_folder=$1; shift
while read -r _ <$rinr_folder/go; do
    for _ in once; do source $rinr_folder/code || echo "[exit status $?]"; done >>$rinr_folder/out 2>&1
    echo >$rinr_folder/done
done
"""
R = """
local({
    folder <- commandArgs(TRUE)
    go <- fifo(file.path(folder, "go"), "r", blocking = TRUE)
    options(warn = 1)
    while (length(readLines(go, 1))) {
        try(for (part in parse(file.path(folder, "code"))) {
            value <- withVisible(eval(part, globalenv()))
            if (value$visible) print(value$value)
        })
        flush(stdout())
        done <- fifo(file.path(folder, "done"), "w", blocking = TRUE)
        writeLines("", done)
        close(done)
    }
})
"""
LANGUAGES = {"python": ("Python", "python3 -u", PYTHON), "bash": ("Bash", "bash", BASH), "r": ("R", "Rscript", R)}

START = """
rm -rf $d; mkdir -p $d; mkfifo $d/go $d/done; printf %s {source} >$d/interpreter
exec 3<>$d/go 4<>$d/done
set -m
({program} $d/interpreter $d >>$d/out 2>&1 3>&- 4>&-; echo ended >&4) </dev/null >/dev/null 2>&1 &
echo $! >$d/group
"""
CALL = """
ulimit -Su hard
{{ exec 3<>$d/go 4<>$d/done && kill -0 "$(<$d/group)"; }} 2>/dev/null || exit 1
printf %s {code} >$d/code
echo >&3; read -r state <&4
head -c {limit} $d/out; : >$d/out
[ "$state" != ended ]
"""


class Interpreters:
    """Those of one episode."""

    def __init__(self, sandbox: Sandbox, folder: str = WORK, variables: Mapping[str, str] | None = None) -> None:
        self._sandbox, self._folder, self._variables = sandbox, folder, variables or {}
        self._running: set[str] = set()
        self._was_cut_short = False

    async def run(self, language: str, code: str, seconds: float, executable: str | None = None) -> str:
        """Another `executable` gives an interpreter of its own, whose variables the agent's code does not share."""
        if self._was_cut_short:
            await self.stop()
        _, program, source = LANGUAGES[language]
        name, program = (digest(executable), quote(executable)) if executable else (language, program)
        start = within(self._folder, self._variables, START.format(source=quote(source), program=program))
        call = CALL.format(code=quote(code.replace("\0", "")), limit=MAX_OUTPUT)
        script = call if name in self._running else start + call
        self._running.add(name)
        self._was_cut_short = True  # and so it stays, if this is cancelled
        ran = await self._sandbox.run(f"d={STATE}/{name}\n{script}", seconds)
        self._was_cut_short = False
        if ran.status is None:
            await self.stop()
            raise ToolError(f"the code was stopped because {ran.output}. Files are kept; variables are lost.")
        output = clean_text(ran.output).strip()
        if ran.status:
            self._running.remove(name)
            return f"{output}\n[the interpreter ended; variables are lost]".strip()
        return output or "[no output]"

    async def save(self, text: str) -> str | None:
        """Its path in the sandbox. None if the agent has left no room for it."""
        try:
            await self._sandbox.upload(
                [Asset(name=(name := f"{digest(text)[:6]}.txt"), content=text.encode())], OUTPUTS
            )
        except OSError:
            return None
        return f"{OUTPUTS}/{name}"

    async def stop(self) -> None:
        if self._running:
            self._running.clear()
            await self._sandbox.run(f"for g in {STATE}/*/group; do kill -9 -- -$(<$g); done; rm -rf {STATE}", 10)


class CodeTool:
    choices: tuple[str, ...] = ()

    def __init__(self, language: str, settings: SandboxSettings, interpreters: Interpreters | None = None) -> None:
        """Without interpreters it can only describe itself."""
        self.name, self._seconds, self.interpreters = language, settings.seconds, interpreters
        data = "".join(f"; read-only data is in {DATA}/{name}" for name in settings.data)
        self.description = f"runs {LANGUAGES[language][0]}, keeps state, has no network{data}"
        self.parameters = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
        self.usage = f"<{language}>CODE</{language}>: {self.description}"
        self.version = digest(
            language, settings.model_dump(exclude={"at_once"}), *map(fingerprint, settings.data.values())
        )

    def bind(self, positional: Iterable[Any], named: Mapping[str, Any]) -> Call:
        if len(given := [*positional, *named.values()]) != 1:
            raise ToolError(f"use {self.usage}")
        return Call(tool=self.name, arguments={"code": clean_text(str(given[0])).strip("\n")})

    def written(self, call: Call) -> str:
        code, closer = call.arguments["code"], f"</{self.name}>"
        return format_call(self.name, [code], {}) if closer in code else f"<{self.name}>\n{code}\n{closer}"

    async def run(self, call: Call) -> str:
        assert self.interpreters
        return await self.interpreters.run(self.name, call.arguments["code"], self._seconds)


async def kept_in_file(result: str, tools: Tools) -> str | None:
    """Where an agent that can run code finds the whole of a result that was cut."""
    interpreters = next((tool.interpreters for tool in tools.values() if isinstance(tool, CodeTool)), None)
    return await interpreters.save(result) if interpreters else None
