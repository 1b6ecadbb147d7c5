"""Thinking: text that a model samples and is trained on, but that is no part of what it says or does."""

import re
from typing import NamedTuple

from rinr_core.models.chat_template import ASKED, ChatTemplate


class Thoughts(NamedTuple):
    """The marks around a model's thoughts."""

    opener: str
    closer: str

    def begun_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opener)

    def skipped_after(self, prompt: str) -> str:
        """An empty thought."""
        return ("" if self.begun_by(prompt) else f"{self.opener}\n") + f"\n{self.closer}\n\n"

    def removed(self, prompt: str, reply: str, call_marks: tuple[str, str] | None) -> tuple[str, bool]:
        """The reply without its thoughts, and whether it ends in one. Inside a call, their marks are only data."""
        call = _between(*call_marks) if call_marks else "(?!)"
        text = self.opener + reply if self.begun_by(prompt) else reply
        spans = re.compile(f"(?P<call>{call})|(?P<thought>{_between(*self)})|{re.escape(self.closer)}", re.DOTALL)
        # As in the templates, a closer with no opener makes a thought of all that came before it.
        text = text[max((span.end() for span in spans.finditer(text) if span[0] == self.closer), default=0) :]
        unfinished = any(span["thought"] and not span[0].endswith(self.closer) for span in spans.finditer(text))
        return spans.sub(r"\g<call>", text), unfinished


KNOWN = (Thoughts("<think>", "</think>"), Thoughts("[THINK]", "[/THINK]"), Thoughts("<|channel>thought", "<channel|>"))


def thoughts_of(template: ChatTemplate) -> Thoughts | None:
    """A model may think unasked, so these are looked for whatever the settings say."""
    return next((t for t in KNOWN if t.opener in template.source or t.closer in template.control_ids), None)


def will_think(template: ChatTemplate, thoughts: Thoughts) -> bool:
    """Whether the template opens a thought for the model, or has a switch for thinking that is on."""
    prompt = template.render([ASKED])
    return thoughts.begun_by(prompt) or prompt != ChatTemplate(template.tokenizer, thinking=False).render([ASKED])


def _between(opener: str, closer: str) -> str:
    return rf"{re.escape(opener)}.*?(?:{re.escape(closer)}|\Z)"
