"""A message's content: a string, or parts in one of the dialects that descend from OpenAI's and Anthropic's APIs."""

import base64
import json
import re
from typing import Any

from rinr_core.conversations import Attachment
from tasks_harbor.logs.transcript import Record, storable

TEXT_PARTS = frozenset({None, "text", "input_text", "output_text", "Text", "refusal", "voice_note", "knowledge"})
IMAGE_PARTS = frozenset({"image", "image_url", "input_image", "local_image"})
FILE_PARTS = IMAGE_PARTS | {"document", "file", "input_file", "input_audio", "audio"}

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?[^,]{0,100};base64,")
_SUFFIXES = {"plain": "txt", "jpeg": "jpg", "svg+xml": "svg"}


def texts_of(content: Any) -> list[str]:
    """The visible text of each part. Reasoning, calls and files have none."""
    if type(content) is str:
        return [content]
    if type(content) is dict:
        content = [content]
    texts = []
    for part in () if content is None else content:
        if type(part) is str:
            texts.append(part)
        elif part.get("type") in TEXT_PARTS and (text := part.get("text") or part.get("value") or part.get("refusal")):
            texts.append(text["value"] if type(text) is dict else text)
    return texts


def text_of(content: Any) -> str:
    return content if type(content) is str else "\n".join(texts_of(content))


def output_text(output: Any) -> str:
    """What a tool returned, which may be parts or any JSON at all."""
    if type(output) is str:
        return output
    if output is None:
        return ""
    parts = output if type(output) is list else [output]
    if parts and all(type(part) is dict and "type" in part for part in parts):
        kinds = {str(part["type"]) for part in parts}
        if kinds & TEXT_PARTS or kinds <= IMAGE_PARTS:
            return text_of(parts)
    return json.dumps(output, ensure_ascii=False)


def attachments_of(content: Any) -> list[Attachment]:
    if type(content) is not list:
        return []
    parts = [part for part in content if type(part) is dict and part.get("type") in FILE_PARTS]
    return [found for number, part in enumerate(parts, 1) if (found := _attachment(part, number))]


def linked(url: str, number: int, name: str | None = None) -> Attachment:
    """A file given by a data URL, or else by an address or a path, which is never followed."""
    if found := _DATA_URL.match(url):
        return Attachment(storable(name or _made_up_name(found[1], number)), decoded(url[found.end() :]))
    return Attachment(storable(name or url), None)


def decoded(data: str) -> bytes | None:
    try:
        return base64.b64decode(data) or None
    except ValueError:
        return None


def _attachment(part: Record, number: int) -> Attachment | None:
    inner = part.get("source") or part.get(part["type"]) or part.get("image_url") or part.get("value") or {}
    fields: Record = part | inner if type(inner) is dict else part | {"url": inner}
    name = fields.get("filename") or fields.get("title")
    data = fields.get("data") or fields.get("file_data")
    if data and not data.startswith("data:"):
        content = storable(data).encode() if fields["type"] == "text" else decoded(data)
        return Attachment(storable(name or _made_up_name(fields.get("media_type"), number)), content)
    url = data or fields.get("url") or fields.get("path") or fields.get("file_url") or fields.get("file_id") or name
    return linked(url, number, name) if url else None


def _made_up_name(media_type: str | None, number: int) -> str:
    kind, _, subtype = (media_type or "file/bin").partition("/")
    return f"{'image' if kind == 'image' else 'file'}-{number}.{_SUFFIXES.get(subtype, subtype)}"
