"""A conversation's episodes. No text gets past here without being redacted."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rinr_core.conversations import Conversation, LoggedCall, LogMessage
from rinr_core.episodes import Episode, Work
from rinr_core.files import digest
from rinr_core.records import Asset, Call
from rinr_core.redaction import Redactor
from tasks_harbor.canary import has_canary
from tasks_harbor.episodes import turns
from tasks_harbor.episodes.goals import Goal, goals_of
from tasks_harbor.episodes.workspace import ANY_FILE, FILE_TOOLS, Changes, Workspace
from tasks_harbor.packages import RESERVED

MAX_INSTRUCTION_CHARS, MAX_ANSWER_CHARS, MAX_BACKGROUND_CHARS = 100_000, 8000, 8000
SHOWN_REPLY_CHARS, SHOWN_CALLS, CITED_CALLS = 500, 3, 5

FILE_NAME = re.compile(
    r"(?<![\w./:-])(?:[\w.~-]*/)*[\w.-]+\.(?:csv|tsv|xlsx?|parquet|h5ad|fast[aq]|fa|vcf|bam|bed|gb|pdb|pdf|docx?|png|jpe?g"
    r"|txt|md|json|ya?ml|toml|tex|py|r|rmd|ipynb|sh|tsx?|html|css)\b(?!\()",
    re.IGNORECASE,
)
TO_BE_MADE = re.compile(r"\b(?:creat|sav|writ|generat|produc|output|export|add|call|nam)\w*\b[^.\n]{0,60}$", re.I)
QUOTED_PATH = re.compile(r"""['"`](?:/|~/)[^'"`\n]*/([^'"`\n/]+\.\w{2,5})['"`]""")
ASKS_BACK = re.compile(r"(?i)\b(?:provide|specify|clarify|tell me|confirm|share|you mean|referring to)\b")
ASKS_FOR_CODE = re.compile(
    r"(?i)\b(?:how|code|script|command|function|python|pandas|bash|in r|what is an?|why)\b|[=(`]"
)
GIVEN = re.compile(r"\b(?:attached|uploaded|attachment)\b", re.IGNORECASE)
# Tools that an agent can do without: those for bookkeeping, for the web, and for sums.
DISPENSABLE = re.compile(r"(?i)^(?:web|browser|canmore|python|calc|comput|think|artifacts|repl|bio$|dalle)")
BOILERPLATE = re.compile(r"(?i)^.{0,60}\bhelpful\b.{0,60}$|<tools>|\"parameters\"")
EQUIPPED = re.compile(r"(?i)\b(?:available|following|provided|your|into) (?:tools|functions)\b|<tools>|\btool call")
UNNAMED_TOOL = "(not named in the log)"


@dataclass
class Extractor:
    tools: Container[str]  # those that can be run again
    spool: Path  # assets wait here, so that memory does not grow with them
    binary_assets: bool = False
    with_transcripts: bool = False

    def episodes(self, conversation: Conversation, redact: Redactor) -> Iterator[Episode]:
        workspace = Workspace(conversation.folder)
        messages = _with_typed_turns_redacted(conversation, workspace, redact)
        source, identity = redact(conversation.source), _identity(conversation)
        system, files = _system_message(conversation), dict[str, bytes | None]()
        background = "" if len(system) > MAX_BACKGROUND_CHARS or BOILERPLATE.search(system) else redact(system)
        # An assistant that is told to work with tools is little without them, even where it called none.
        equipment = (
            [call.tool for m in messages for call in m.calls] or [UNNAMED_TOOL] if EQUIPPED.search(system) else []
        )
        opening = next((digest(message.text) for message in conversation.messages if message.role == "user"), "")
        marked = any(has_canary(message.text) for message in messages if message.role == "system")
        for goal in goals_of(messages, redact):
            first = goal.said[0].turn
            span = [(turn, m) for turn, m in enumerate(messages[first - 1 : goal.end], first) if not m.abandoned]
            calls = [(turn, call) for turn, message in span for call in message.calls]
            given = [attachment for _, message in span for attachment in message.attachments]
            changes = workspace.follow(given, calls)
            if goal.in_files or not goal.earlier:
                files = {}  # or else a follow-up is about the files that came with what it follows
            files = files | changes.before if goal.in_files or goal.earlier or given else {}
            relied_on = [call.tool for _, call in calls] or equipment
            needed = (
                []
                if goal.in_files
                else [t for t in relied_on if not DISPENSABLE.match(t) and t.lower() not in FILE_TOOLS]
            )
            standing = [call for turn, call in calls if turn > goal.settled]
            answer = messages[goal.answer_turn - 1] if goal.answer_turn else LogMessage("assistant", "")
            is_kept = answer.reviewed or len(answer.text) <= MAX_ANSWER_CHARS
            yield Episode(
                source=f"{source}, turn {first}",
                conversation=identity,
                origin=digest(conversation.session, opening, first, conversation.messages[first - 1].text),
                said=tuple(goal.said),
                instruction=goal.instruction,
                background="" if goal.in_files else background,
                context=_context(goal),
                work=self._work(goal, changes._replace(before=files), redact),
                tools=tuple(dict.fromkeys(needed)),
                calls=self._replayable(standing),
                call_turns=tuple(dict.fromkeys(turn for turn, _ in calls))[:CITED_CALLS],
                past_answer=redact(answer.text.strip()) if is_kept else "",
                answer_turn=goal.answer_turn,
                reviewed=answer.reviewed,
                unchecked=answer.unchecked,
                evaluation_only=marked or has_canary(goal.instruction),
                unfit=_unfit(goal),
                transcript=tuple(_transcript(span, redact)) if self.with_transcripts else (),
            )

    def _replayable(self, calls: Sequence[LoggedCall]) -> tuple[Call, ...]:
        """One call that cannot be run again stands for all, as the others' arguments may be whole files."""
        if foreign := next((call for call in calls if call.tool not in self.tools), None):
            return (Call(tool=foreign.tool, arguments={}),)
        return tuple(Call(tool=call.tool, arguments=call.arguments) for call in calls)

    def _work(self, goal: Goal, changes: Changes, redact: Redactor) -> Work:
        assets, missing = dict[str, Asset](), []
        for name, content in changes.before.items():
            name = redact(name).replace("~", "home") + ".txt" * (name in RESERVED)
            if content is not None and b"\0" not in content:
                content = redact(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            elif not self.binary_assets:
                content = None  # it cannot be redacted
            clashes = any(name.startswith(f"{other}/") or other.startswith(f"{name}/") for other in assets)
            if content is None or clashes:
                missing.append(name)
            else:
                assets[name] = self._spooled(name, content)
        start = turns.opening(goal.request)
        # In a chat, "how do I load a.csv" needs no file, and "plot a.csv" does.
        if (
            goal.in_files
            or GIVEN.search(start)
            or (len(goal.request) < turns.OPENING_CHARS and not ASKS_FOR_CODE.search(start))
        ):
            known = {name.rpartition("/")[2] for name in (*assets, *missing, *changes.written)}
            missing += [name for name in _files_named(goal.instruction) if name.rpartition("/")[2] not in known]
        if (
            not assets
            and not missing
            and (changes.looked or re.search(r"(?i)\bthe (?:attached|uploaded)\b", goal.request[:400]))
        ):
            missing.append(ANY_FILE)
        written = tuple((redact(name), turn) for name, turn in changes.written.items() if name != ANY_FILE)
        found = tuple(assets[name] for name in sorted(assets))
        return Work(found, tuple(dict.fromkeys(missing)), written, tuple(changes.checks[:3]), goal.in_files)

    def _spooled(self, name: str, content: bytes) -> Asset:
        if not (path := self.spool / hashlib.sha256(content).hexdigest()).exists():
            path.write_bytes(content)
        return Asset(name=name, content=path)


def _with_typed_turns_redacted(conversation: Conversation, workspace: Workspace, redact: Redactor) -> list[LogMessage]:
    messages = list(conversation.messages)
    typed = [at for at, message in enumerate(messages) if message.role == "user"]
    # Twice, as a secret may stand bare before the turn that shows what it is.
    for at in typed * (1 + (len(typed) > 1)):
        messages[at] = replace(messages[at], text=redact(workspace.relative(messages[at].text)))
    return messages


def _identity(conversation: Conversation) -> str:
    """The same for a conversation that has gone on since, where its log names the session."""
    if conversation.session:
        return digest(conversation.session)
    return digest(
        [
            {"role": m.role, "text": m.text, "calls": [{"tool": c.tool, "arguments": c.arguments} for c in m.calls]}
            for m in conversation.messages
        ]
    )


def _system_message(conversation: Conversation) -> str:
    """In a data set the system message may be half of the task. In a product's log it is the product's."""
    if (
        conversation.format not in ("openai", "sharegpt")
        or not conversation.messages
        or conversation.messages[0].role != "system"
    ):
        return ""
    return conversation.messages[0].text.strip()


def _context(goal: Goal) -> str:
    done = ", and the files show what was done" if goal.in_files else ""
    earlier = "\n\n".join("> " + text.replace("\n", "\n> ") for text in goal.earlier)
    return earlier and f"For context, I asked this earlier{done}:\n\n{earlier}\n\nNow:\n"


def _files_named(text: str) -> Iterator[str]:
    """Those that the text speaks of as being there, outside code."""
    prose = re.sub(r"```.*?(?:```|\Z)", "", text[:4000], flags=re.DOTALL)
    yield from QUOTED_PATH.findall(prose)
    for found in FILE_NAME.finditer(prose := QUOTED_PATH.sub("", prose)):
        if not TO_BE_MADE.search(prose, max(0, found.start() - 80), found.start()):
            yield found[0].rpartition("/")[2] if found[0].startswith(("/", "~")) else found[0]


def _unfit(goal: Goal) -> str | None:
    start = turns.opening(goal.request)
    if len(goal.instruction) > MAX_INSTRUCTION_CHARS:
        return f"its instruction is longer than {MAX_INSTRUCTION_CHARS:,} characters"
    if turns.SMALL_TALK.fullmatch(start) or turns.ASSENT.fullmatch(start) or len(re.sub(r"\[.*?\]|\W", "", start)) < 2:
        return "it is small talk, or asks for nothing"
    if turns.HANDS_OVER.match(start):
        return "it only hands over text for a later request"
    last = goal.replies[-1] if goal.replies and goal.answer_turn else ""
    if len(last) < turns.OPENING_CHARS and not goal.has_calls and ASKS_BACK.search(turns.question_in(last) or ""):
        return "the assistant had to ask for more, and got no answer"
    if not goal.in_files and len(goal.request) < 400 and goal.follows and turns.ON_THE_ANSWER.search(start):
        return "it is about the words of an earlier answer"
    return None


def _transcript(span: Sequence[tuple[int, LogMessage]], redact: Redactor) -> Iterator[tuple[int, str, str]]:
    """What the person typed, and the reply that each turn of theirs follows, in short."""
    spoken = [(turn, message) for turn, message in span if message.role in ("user", "assistant")]
    made: list[str] = []
    for at, (turn, message) in enumerate(spoken):
        if message.role == "user":
            yield turn, "user", message.text
            continue
        made += [
            f"{c.tool} {redact(json.dumps(c.arguments, ensure_ascii=False))[:100]}"
            for c in message.calls[: max(0, SHOWN_CALLS - len(made))]
        ]
        if at + 1 == len(spoken) or spoken[at + 1][1].role == "user":
            text, half = redact(message.text), SHOWN_REPLY_CHARS // 2
            short = text if len(text) <= 2 * half else f"{text[:half]} [...] {text[-half:]}"
            yield turn, "assistant", "".join(f"[called {call}]\n" for call in made) + short
            made = []
