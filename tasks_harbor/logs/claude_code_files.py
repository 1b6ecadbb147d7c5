"""The files whose text a Claude Code log holds: those that the agent read, and those that the person mentioned."""

import re
from typing import Any

from rinr_core.conversations import Attachment, LoggedCall, LogMessage
from tasks_harbor.logs.content import decoded
from tasks_harbor.logs.transcript import Record, storable

_DEFAULT_LINE_LIMIT = 2000  # of the Read tool
_NUMBER = re.compile(r"^ *(\d+)(?:→|\t|$)", re.MULTILINE)
# A short suffix and no bracket tell a file from a decorator or a package.
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([\w~./\\-]+\.[A-Za-z]\w{0,4}|[\w~./\\-]+\.parquet)(?![\w(/]|\.\w))')


def read_result(call: LoggedCall, text: str, details: Any) -> str:
    """The file's own text. Marks the call as partial unless that is all of it."""
    file = details.get("file") if type(details) is dict else None
    if type(file) is dict and type(file.get("content")) is str and (file["content"] or not text):
        text, whole = file["content"], _is_whole(file)
    elif first := _NUMBER.match(text):
        text, lines = _NUMBER.subn("", text)
        limit = call.arguments.get("limit")
        whole = int(first[1]) <= 1 and lines < (limit if type(limit) is int else _DEFAULT_LINE_LIMIT)
    else:
        whole = False  # an image, a PDF, or a note that the file has not changed
    if not whole:
        call.arguments["partial"] = True
    return text


def mentions(typed: str) -> list[Attachment]:
    names = (quoted or bare for quoted, bare in _MENTION.findall(typed)) if "@" in typed else ()
    return [Attachment(storable(name), None) for name in dict.fromkeys(names)]


def attach(turn: LogMessage, attachment: Record) -> None:
    """Give a turn the file that was logged after it, in place of the bare mention."""
    logged = attachment.get("content")
    file: Record = (logged.get("file") or {}) if type(logged) is dict else {"content": logged}
    path = storable(attachment.get("filename") or file["filePath"])
    content = decoded(file["base64"]) if "base64" in file else None
    if type(file.get("content")) is str and _is_whole(file):
        content = storable(file["content"]).encode()
    files = list(turn.attachments)
    for index, (name, held) in enumerate(files):
        if held is None and f"/{path}".replace("\\", "/").endswith("/" + name.replace("\\", "/").lstrip("~./")):
            files[index] = Attachment(name, content)
            break
    else:
        files.append(Attachment(storable(attachment.get("displayPath") or path), content))
    turn.attachments = files


def _is_whole(file: Record) -> bool:
    return file.get("startLine", 1) <= 1 and file.get("numLines", 0) >= file.get("totalLines", 0)
