"""The assistant's working folder, rebuilt from what its calls show. Nothing here opens a file.

A file is an asset only as it was before the episode. What the episode wrote, or may have written, is its answer.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rinr_core.conversations import Attachment, LoggedCall

ANY_FILE = "*"  # in `missing`: the log shows work on files, and holds none of them
MAX_FILES, MAX_BYTES = 200, 20 * 2**20

READS = {"read", "read_file"}
WRITES = {"write", "write_file", "create_file", "create"}
EDITS = {"edit", "multiedit", "edit_file", "str_replace", "insert", "notebookedit"}
SHELLS = {"bash", "shell", "shell_command", "exec_command", "local_shell", "command_execution", "execute_bash"}
SHELLS |= {"bash_command", "run_shell_command"}
SEARCHES = {"ls", "glob", "grep", "open", "find_file", "search_dir", "search_file", "view", "list_dir"}
OPAQUE = {"task", "agent", "spawn_agent", "file_change"}  # may change any file
FILE_TOOLS = READS | WRITES | EDITS | SHELLS | SEARCHES | {"apply_patch", "str_replace_editor", "file_change"}

LOOKS = re.compile(
    r"(?:cd|ls|cat|head|tail|grep|rg|find|pwd|wc|echo|which|nl|tree|sed -n|git (?:status|log|diff|show))\b"
)
ALTERS = re.compile(
    r"\b(?:rm|mv|cp|tee|touch|patch|git (?:checkout|restore|apply))\b| -(?:p?i|o)\b|--(?:write|fix|out)|<<"
)
WHOLE_FILE = re.compile(r"""(?:cat|sed -n ['"]?1,(\d+)p['"]?) ['"]?([\w./@+-]+)['"]?""")
DAMAGED = re.compile(r"\A.*: line \d+: |truncated|\[\.\.\. omitted")
REDIRECTION = re.compile(r"(?<![\d>-])>>?\s*['\"]?([\w.][\w./-]*|/(?!dev/)[\w./-]+)")
PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n((?:\+.*\n)*)", re.MULTILINE)
CREDENTIALS = re.compile(
    r"(?:^|/)(?:\.env(?!\.example)[^/]*|\.netrc|\.npmrc|\.pgpass|\.pypirc|\.Renviron|id_\w+|[^/]*(?:credential|secret)s?(?:\.(?!py$|r$|md$)\w+)?)$"
    r"|\.(?:pem|key)$"
)


class Changes(NamedTuple):
    before: dict[str, bytes | None]  # None where a file was needed and the log does not hold it
    written: dict[str, int]
    checks: list[int]
    looked: bool  # it read or searched files that it had not made


def touches_files(call: LoggedCall) -> bool:
    return call.tool.lower() in FILE_TOOLS


class Workspace:
    def __init__(self, folder: str | None) -> None:
        self._folder = folder.replace("\\", "/").rstrip("/") if folder else "/app"
        self._files: dict[str, bytes] = {}

    def follow(self, given: Iterable[Attachment], calls: Iterable[tuple[int, LoggedCall]]) -> Changes:
        """Follow one episode. The episodes of a conversation come in order."""
        before: dict[str, bytes | None] = dict(_within_limits(self._files))
        for attachment in given:
            name = self.name_of(attachment.name) or _last_part(attachment.name)
            before[name] = attachment.content if attachment.content is not None else before.get(name)
        written: dict[str, int] = {}
        checks, looked, commands = [], False, ""  # the commands so far that may have changed files
        for turn, call in calls:
            for action, path, content in [] if call.failed and not _command(call) else _effects(call):
                name = self.name_of(path) or _last_part(path)
                unspoilt = name not in written and _last_part(path) not in commands and before.get(name) is None
                if action == "ran":
                    altering = path if ALTERS.search(path) else ""
                    commands += f"\n{altering}"
                    checks += [turn] * bool(written)
                    self._files = {known: v for known, v in self._files.items() if _last_part(known) not in altering}
                elif action in ("looked", "read"):
                    looked |= name not in written and not written
                    if content is not None and self.name_of(path):
                        self._files[name] = content.encode()
                        if unspoilt and not commands:  # or it may be the output of one
                            before[name] = self._files[name]
                else:
                    known = call.original.encode() if call.original is not None else self._files.get(name)
                    if unspoilt and (action == "edited" or known):
                        before[name] = known if self.name_of(path) else None
                    written.setdefault(name, turn)
                    self._files.pop(name, None)
                    after = _edited(known, call.arguments) if action == "edited" else content
                    if after is not None and self.name_of(path):
                        self._files[name] = after.encode()
        return Changes({k: v for k, v in before.items() if not CREDENTIALS.search(k)}, written, checks, looked)

    def name_of(self, path: str) -> str | None:
        """A logged path as a name in the working folder; None if it lies outside."""
        path = path.replace("\\", "/").removeprefix(self._folder + "/")
        name = posixpath.normpath(path)
        outside = re.match(r"[/~]|[A-Za-z]:|\.\.?(?:/|$)", name) or "\0" in name or len(name.encode()) > 250
        return None if outside else name

    def relative(self, text: str) -> str:
        """Text whose paths hold for the task's working folder."""
        return re.sub(
            r"(?<!\S)@(?=[\w.-]+/|[\w-]+\.\w{1,5}\b)",
            "",
            text.replace(f"{self._folder}/", "") if self._folder != "/app" else text,
        )


def _effects(call: LoggedCall) -> Iterator[tuple[str, str, str | None]]:
    """Each action (looked, read, wrote, edited, ran) with its path or command, and the file's text if that shows."""
    tool, given = call.tool.lower(), call.arguments
    path = str(next((given[key] for key in ("file_path", "path", "filename", "notebook_path") if given.get(key)), ""))
    if tool == "str_replace_editor":
        tool = str(given.get("command"))
    if tool == "apply_patch" or "*** Begin Patch" in _command(call):
        patch = _command(call) or str(given.get("input") or given.get("patch"))
        for verb, name, added in PATCHED.findall(patch + "\n"):
            yield ("wrote", name, re.sub(r"(?m)^\+", "", added)) if verb == "Add" else ("edited", name, None)
    elif command := _command(call):
        yield from _shell_effects(command, call)
    elif tool in READS and path:
        yield "read", path, None if given.get("partial") or given.keys() & {"offset", "limit"} else call.result
    elif tool in WRITES and path:
        content = given.get("content", given.get("file_text"))
        yield "wrote", path, content if isinstance(content, str) else None
    elif tool in EDITS and path:
        yield "edited", path, None
    elif tool in SEARCHES or tool in EDITS:
        yield ("looked", "", None) if tool in SEARCHES else ("edited", ANY_FILE, None)
    elif tool in OPAQUE:
        yield "ran", "", None


def _shell_effects(command: str, call: LoggedCall) -> Iterator[tuple[str, str, str | None]]:
    if shown := WHOLE_FILE.fullmatch(command):
        text = call.result or ""
        complete = (
            not call.failed and not DAMAGED.search(text) and (not shown[1] or text.count("\n") < int(shown[1]) - 1)
        )
        yield "read", shown[2], text if complete and text else None
        return
    outputs = REDIRECTION.findall(command.split("\n")[0])
    yield from (("wrote", name, None) for name in outputs)
    only_looks = all(LOOKS.match(part.strip()) for part in re.split(r"&&|\|\|?|[;\n]", command) if part.strip())
    yield ("looked", "", None) if only_looks and not outputs else ("ran", command, None)


def _command(call: LoggedCall) -> str:
    if call.tool.lower() not in SHELLS:
        return ""
    given = next((call.arguments[key] for key in ("command", "cmd", "keystrokes") if call.arguments.get(key)), "ls")
    text = " ".join(map(str, given)) if isinstance(given, list) else str(given)
    return re.sub(r"""\A(?:/\S*/)?(?:ba|z)?sh -l?c (['"]?)(.*)\1\Z""", r"\2", text.strip(), flags=re.DOTALL)


def _edited(known: bytes | None, arguments: dict[str, Any]) -> str | None:
    text = None if known is None else known.decode(errors="replace")
    edits = arguments.get("edits")
    for edit in edits if isinstance(edits, list) else [arguments]:
        old, new = (
            edit.get(f"{k}_string", edit.get(f"{k}_str")) if isinstance(edit, dict) else None for k in ("old", "new")
        )
        if text is None or not isinstance(old, str) or not isinstance(new, str) or not old or old not in text:
            return None
        text = text.replace(old, new, -1 if edit.get("replace_all") else 1)
    return text


def _last_part(path: str) -> str:
    return re.sub(r"^\.*$", "file", re.split(r"[/\\\0]", path)[-1][-100:])


def _within_limits(files: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """The files that were seen last."""
    room = MAX_BYTES
    for name in list(files)[: -MAX_FILES - 1 : -1]:
        if (room := room - len(files[name])) >= 0:
            yield name, files[name]
