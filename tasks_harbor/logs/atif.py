"""ATIF, Harbor's trajectories: `steps`, each with its calls and their results."""

import re
from collections.abc import Iterator

from rinr_core.conversations import Conversation
from tasks_harbor.logs.chat_turns import ROLES
from tasks_harbor.logs.content import attachments_of, output_text, text_of, texts_of
from tasks_harbor.logs.injected import add_user_turn, is_tool_output
from tasks_harbor.logs.log_file import MALFORMED, WRONG_SHAPE, LogFile, label
from tasks_harbor.logs.transcript import Record, Transcript

_CONTINUATION = re.compile(r"-cont-\d+$")


def recognises(record: Record) -> bool:
    steps = record["steps"]
    if "schema_version" in record:
        return type(steps) is list and record["schema_version"].upper().startswith("ATIF")
    return "step_id" in steps[0] and "source" in steps[0]


def read(file: LogFile) -> Iterator[Conversation]:
    for record in file.records:
        try:
            own_id = _CONTINUATION.sub("", label(record.get("session_id")) or "")
            parent = file.sessions.get(own_id)  # an earlier file handed work to this one
            session = parent or own_id or None
            chains = [chain for chain in _chains(record, session, bool(parent), file) if chain.messages]
        except WRONG_SHAPE:
            file.skip(MALFORMED)
            continue
        source = file.source()
        for number, chain in enumerate(chains, 1):
            yield Conversation(source if number == 1 else f"{source}:{number}", "atif", chain.messages, session)


def _chains(trajectory: Record, session: str | None, delegated: bool, file: LogFile) -> Iterator[Transcript]:
    """The main line, then the subagents' work."""
    main, side = Transcript(), Transcript()
    for step in trajectory["steps"]:
        try:
            if not step.get("is_copied_context"):
                aside = bool((step.get("extra") or {}).get("is_sidechain"))
                _add_step(side if aside else main, step, delegated or aside)
                if session and "observation" in step:
                    file.sessions.update((child, session) for child in _subagents(step) if child != session)
        except WRONG_SHAPE:
            file.skip(MALFORMED)
    yield main
    yield side
    for embedded in trajectory.get("subagent_trajectories") or ():
        yield from _chains(embedded, session, True, file)


def _add_step(transcript: Transcript, step: Record, delegated: bool) -> None:
    role, content = ROLES[step["source"].strip().lower()], step.get("message")
    text = text_of(content)
    if role == "assistant":
        calls = step.get("tool_calls") or ()
        if not transcript.add("assistant", text) and calls:
            transcript.new_reply()
        for call in calls:
            transcript.call(call.get("tool_call_id"), call["function_name"], call.get("arguments"))
    elif role == "user" and is_tool_output(text):
        transcript.result(transcript.take_call(None), text)
    elif role == "user" and not delegated:
        add_user_turn(transcript, texts_of(content), attachments_of(content))
    else:
        transcript.add("system", text)
    for result in _results(step):
        call_id = result.get("source_call_id")
        # A result with no id can answer only a call of its own step.
        call = transcript.take_call(call_id) if call_id or step.get("tool_calls") else None
        transcript.result(call, output_text(result.get("content")), (result.get("extra") or {}).get("is_error"))


def _results(step: Record) -> list[Record]:
    return (step.get("observation") or {}).get("results") or []


def _subagents(step: Record) -> list[str]:
    references = [one for result in _results(step) for one in result.get("subagent_trajectory_ref") or ()]
    return [one["session_id"] for one in references if one.get("session_id")]
