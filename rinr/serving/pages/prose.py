"""A model's Markdown as HTML that runs nothing and fetches nothing."""

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markupsafe import Markup


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def _set_attributes(state: StateCore) -> None:
    for block in state.tokens:
        if style := block.attrs.pop("style", None):  # a column's alignment; the pages allow no style attributes
            block.attrSet("class", str(style).removeprefix("text-align:"))
        for token in block.children or ():
            if token.type == "link_open":
                token.attrs |= {"target": "_blank", "rel": "noopener noreferrer"}


_parser = _Parser("commonmark", {"html": False, "breaks": True}).enable("table").disable("image")
_parser.core.ruler.push("attributes", _set_attributes)


def prose(markdown: str) -> Markup:
    return Markup(_parser.render(markdown))
