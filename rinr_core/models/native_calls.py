"""Tool calls in a model's own syntax. Its chat template writes them, and transformers' response parser reads them."""

import copy
import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from os.path import commonprefix
from typing import Any

from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_parsing.token_ids import strip_markers

from rinr_core.agent.calls import WrittenCall
from rinr_core.models.chat_template import ANSWERED, ASKED, MARK, REFUSALS, ChatTemplate, Turn, any_of

PROBE = WrittenCall("rinr_probe", [], {"count": 7, "text": MARK})
PROBE_PARAMETERS = {"type": "object", "properties": {"count": {"type": "integer"}, "text": {"type": "string"}}}
PROBE_SCHEMAS = [
    {"type": "function", "function": {"name": PROBE.tool, "description": "", "parameters": PROBE_PARAMETERS}}
]

PROSE = {"repeats": True, "join": "", "content_args": {"strip": False}}  # all that stands outside the calls
# TRL's pattern for Qwen3.5 strips a value's whitespace, and ends it at a closing tag in the middle of a line of code.
EXACT_PARAMETERS = {
    "tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>|\Z))",
    "value_parser": {"name": "text", "args": {"strip": False}},
}
# What is left of a call whose wrapper the model forgot.
BARE_CALL = re.compile(r'^(?:<function=|\{.*?"name":\s*"(?P<tool>\w+)",\s*"(?:arguments|parameters)":)', re.MULTILINE)


class Malformed(Exception):
    """The model set out to call a tool, and did not keep to its syntax."""


def call_turn(prose: str, call: WrittenCall) -> Turn:
    function = {"name": call.tool, "arguments": call.named}
    return {"role": "assistant", "content": prose, "tool_calls": [{"type": "function", "function": function}]}


def result_turn(tool: str, text: str) -> Turn:
    return {"role": "tool", "name": tool, "content": text}


class NativeCalls:
    def __init__(self, template: ChatTemplate, stop_ids: Container[int], grammar: dict[str, Any]) -> None:
        """`grammar` is a response template. One of REFUSALS is raised unless a call and its result come through."""
        self._template = template
        self._stop = any_of(text for text, i in template.control_ids.items() if i in stop_ids)
        calls = grammar["fields"]["tool_calls"]
        if calls.get("content_args", {}).get("tag_pattern", "").startswith("<parameter="):
            calls = calls | {"content_args": EXACT_PARAMETERS}
        self.grammar = grammar | {"fields": {"tool_calls": calls, "content": PROSE}}

        after = self.after_call([result_turn(PROBE.tool, MARK)])
        if MARK not in after or PROBE.tool not in template.render([ASKED], PROBE_SCHEMAS):
            raise ValueError("the template leaves out the tools or their results")
        self.end: str = self._stop.findall(after)[0]
        probe = self.written(call_turn("", PROBE)).removesuffix(self.end).strip()
        found = template.controls.findall(probe)
        self.marks = (found[0], found[-1]) if found and probe.startswith(found[0]) else None  # Llama has none
        if self.read(probe, PROBE_SCHEMAS)[1] != [PROBE]:
            raise ValueError("the grammar does not read what the template writes")

    def written(self, turn: Turn) -> str:
        """What the model samples when it makes this turn's call."""
        before = self._template.render([ASKED, ANSWERED], PROBE_SCHEMAS, prompt=False).partition(MARK)[0]
        text = self._template.render([ASKED, turn], PROBE_SCHEMAS, prompt=False)
        start = len(commonprefix([before, text]))  # noqa: RUF071 (these are not paths)
        return self._stop.split(text[start:])[0] + self.end

    def after_call(self, results: Sequence[Turn]) -> str:
        """From the token that ends a turn of calls to where the model speaks again."""
        call = call_turn("", PROBE._replace(tool=results[0]["name"]))
        text = self._template.render([ASKED, call, *results], PROBE_SCHEMAS).partition(MARK)[2]
        if not (end := self._stop.search(text)):
            raise ValueError("nothing would stop the model after a call")
        return text[end.start() :]

    def read(self, reply: str, schemas: Sequence[Any]) -> tuple[str, list[WrittenCall]]:
        """The prose and the calls of a reply, which comes without its end token."""
        # Some grammars alone would take `, f(x)` in prose for a call.
        prose, calls = self._parsed(reply, schemas) if not self.marks or self.marks[0] in reply else (reply, [])
        names = {None, *(schema["function"]["name"] for schema in schemas)}
        if any(bare["tool"] in names for bare in BARE_CALL.finditer(prose)):
            raise Malformed
        if self.marks and (self.marks[0] in prose or len({reply.count(mark) for mark in self.marks}) > 1):
            raise Malformed
        return prose, calls

    def _parsed(self, reply: str, schemas: Sequence[Any]) -> tuple[str, list[WrittenCall]]:
        try:
            message = parse_response(reply + self.end, self.grammar, prefix="", tools=list(schemas))
            functions = strip_markers([call["function"] for call in message.get("tool_calls", [])])
            json.dumps(functions, ensure_ascii=False, allow_nan=False).encode()  # or it could not be stored
            calls = [WrittenCall(f["name"].strip(), [], {**(f.get("arguments") or {})}) for f in functions]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise Malformed from error
        return message.get("content", "").removesuffix(self.end), calls


def native_calls(template: ChatTemplate, stop_ids: Container[int]) -> NativeCalls | None:
    if "tool_calls" in template.source:  # spares the other models TRL's import
        for grammar in _grammars(template.tokenizer):
            with suppress(*REFUSALS, KeyError, Malformed):
                return NativeCalls(template, stop_ids, grammar)
    return None


def _grammars(tokenizer: Any) -> Iterator[dict[str, Any]]:
    if own := getattr(tokenizer, "response_template", None):
        yield own
    from trl import chat_template_utils as trl

    with suppress(ValueError):
        yield trl.add_response_schema(copy.copy(tokenizer)).response_template
    # TRL knows a template only letter for letter, but most edited ones keep a common syntax.
    yield from (trl.qwen3_template, trl.qwen3_5_template, trl.llama3_template)
