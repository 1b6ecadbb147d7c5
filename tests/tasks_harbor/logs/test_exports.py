"""ChatGPT's and Claude.ai's."""

import pytest

from tests.tasks_harbor.logs.samples import calls, chatgpt, claude_ai, node, read, read_one, said


@pytest.mark.parametrize(("current", "answer"), [("2", "First."), ("again", "Second."), (None, "Second.")])
def test_chatgpt_reads_the_current_branch(tmp_path, current, answer):
    record = chatgpt(node("user", "Why?"), node("assistant", "First.", create_time=1)) | {"current_node": current}
    record["mapping"]["again"] = {"parent": "1", "message": node("assistant", "Second.", create_time=2)}
    [conversation], skipped = read(tmp_path, record)
    assert [message.text for message in conversation.messages] == ["Why?", answer]
    assert skipped.counts == {"a message on another branch": 1}


def test_chatgpt_survives_a_loop(tmp_path):
    record = chatgpt(node("user", "Why?"))
    record["mapping"]["0"]["parent"] = "1"
    assert said(read_one(tmp_path, record)) == ["Why?"]


def test_chatgpt_leaves_out_what_the_person_never_saw(tmp_path):
    record = chatgpt(
        node("user", content={"content_type": "user_editable_context", "user_instructions": "Be brief."}),
        node("user", "Context.", metadata={"is_visually_hidden_from_conversation": True}),
        node("user", content={"parts": [{"content_type": "audio_transcription", "text": "Who?"}]}),
        node("assistant", content={"content_type": "thoughts", "thoughts": []}),
        node("assistant", content={"content_type": "code", "text": "1/0"}, recipient="python"),
        node("tool", content={"content_type": "system_error", "text": "No."}, name="python"),
        node("assistant", '\ue200entity\ue202["people","Mendel"]\ue201 did.\ue200cite\ue202turn0search1\ue201'),
    )
    conversation = read_one(tmp_path, record)
    assert [message.text for message in conversation.messages] == ["Who?", "", "No.", "Mendel did."]
    assert calls(conversation) == [("python", {"code": "1/0"}, "No.", True)]


def test_claude_ai_is_put_in_order_and_loses_its_inline_tags(tmp_path):
    answer = '<antThinking>a < b</antThinking>Here: <antArtifact id="a">x = 1</antArtifact>'
    record = claude_ai(
        {"sender": "human", "text": "Thanks.", "created_at": "2"},
        {"sender": "human", "text": "Code?", "created_at": "1"},
        {"sender": "assistant", "text": answer, "created_at": "1"},
    )
    assert [message.text for message in read_one(tmp_path, record).messages] == ["Code?", "Here: x = 1", "Thanks."]


def test_claude_ai_blocks_attachments_and_branches(tmp_path):
    blocks = [
        {"type": "thinking", "thinking": "Hmm."},
        {"type": "text", "text": "Adding."},
        {"type": "tool_use", "name": "repl", "input": {"code": "1+2"}},
        {"type": "tool_result", "name": "repl", "content": [{"type": "text", "text": "3"}]},
        {"type": "text", "text": "It is 3."},
    ]
    files = {"attachments": [{"file_name": "a.csv", "extracted_content": "1,2"}], "files": [{"file_name": "b.png"}]}
    record = claude_ai(
        {"sender": "human", "text": "", "parent_message_uuid": "root"} | files,
        {"sender": "assistant", "text": "Pardon?", "parent_message_uuid": "0"},
        {"sender": "assistant", "text": "Hmm. Adding.", "content": blocks, "parent_message_uuid": "0"},
    )
    [conversation], skipped = read(tmp_path, record)
    assert conversation.messages[0].attachments == [("a.csv", b"1,2"), ("b.png", None)]
    assert [message.text for message in conversation.messages] == ["", "Adding.", "3", "It is 3."]
    assert calls(conversation) == [("repl", {"code": "1+2"}, "3", False)]
    assert skipped.counts == {"a message on another branch": 1}
