"""Files, folders and zips."""

import json
import zipfile

import pytest

from rinr_core.errors import BadInput
from tasks_harbor.logs import Skipped, archives, holds_logs, read_logs
from tests.tasks_harbor.logs.samples import chat, chatgpt, lines, node, read

LOG = lines(chat("A?"))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def sources(*paths):
    skipped = Skipped()
    return [one.source for one in read_logs(paths, skipped)], skipped.places


def test_sources_are_relative_ordered_and_unique_and_each_file_is_read_once(tmp_path):
    write(tmp_path, {"a/z.txt": LOG, "a/deep/b": LOG * 2, "a/notes.md": "# Hi", "a/x.meta.json": "{}", "b/z.txt": LOG})
    found, places = sources(tmp_path / "a", tmp_path / "a/z.txt", tmp_path / "b/z.txt", tmp_path / "a")
    assert found == ["deep/b:1", "deep/b:2", "z.txt", "z.txt (2)"]
    assert places == {"a file of unknown format": ["notes.md"]}


def test_links_do_not_lead_out_of_the_folder(tmp_path):
    write(tmp_path, {"given/log": LOG, "private/log": LOG})
    for name, target in {"file": "private/log", "folder": "private", "loop": "given"}.items():
        (tmp_path / "given" / name).symlink_to(tmp_path / target)
    assert sources(tmp_path / "given") == (["log"], {"a link that leads out of the folder": ["file", "folder"]})


def test_a_downloaded_export(tmp_path):
    uploads = {"attachments": [{"id": "file-abc1", "name": "a.csv"}, {"id": "../secret", "name": "b.csv"}]}
    export = json.dumps([chatgpt(node("user", "", metadata=uploads))])
    members = {f"top/conversations-00{n}.json": export for n in (1, 0)} | {
        "top/file-abc1-a.csv": "1,2",
        "top/user.json": '{"id": "me"}',
        "top/chat.html": f"<script>var chats = {export}</script>",
        "__MACOSX/top/._conversations-000.json": "\0",
        "../secret": "no",
    }
    skipped = Skipped()
    found = list(read_logs([zipped(tmp_path / "export", members)], skipped))
    assert [one.source for one in found] == [f"export/top/conversations-00{n}.json" for n in (0, 1)]
    assert found[0].messages[0].attachments == [("a.csv", b"1,2"), ("b.csv", None)]
    assert skipped.places == {"a file of unknown format": ["export/../secret"]}
    assert [path.name for path in tmp_path.iterdir()] == ["export"]


def test_a_damaged_member_does_not_stop_the_others(tmp_path):
    path = zipped(tmp_path / "z", {"a": lines(chat("Spoilt?")), "b": LOG}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"Spoilt", b"Broken"))
    found, places = sources(path)
    assert (found, list(places.values())) == (["z/b"], [["z/a"]])


def test_a_cut_or_explosive_zip_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    path = zipped(tmp_path / "z", {"a": LOG + " " * 10**6})
    with pytest.raises(BadInput, match="expands to over"):
        sources(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(BadInput, match="cannot read this zip"):
        sources(path)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "question,answer\nA?,Yes\n",
        b"PAR1\xff\0" * 50,
        lines({"question": "A?", "answer": "Yes"}) * 100,
        [{"id": 1, "type": "user", "question": "A?", "ideal": "Yes", "distractors": ["No"]}],
        {"question": "B?", "answer": "No", "history": chat("A?")["messages"]},
        {"mapping": {"a": "b"}, "steps": [], "messages": ["hello"], "type": []},
    ],
)
def test_other_files_are_of_unknown_format(tmp_path, content):
    with pytest.raises(BadInput, match=r"log: unknown format.*Claude Code.*ATIF"):
        read(tmp_path, content)
    assert not holds_logs(tmp_path / "log")


def test_a_harbor_task_is_no_log_whatever_it_holds(tmp_path):
    files = {"one/task.toml": "", "one/environment/chats.jsonl": LOG}
    assert not holds_logs(write(tmp_path / "tasks", files))
    assert not holds_logs(zipped(tmp_path / "tasks.zip", files))
    assert holds_logs(write(tmp_path / "tasks", {"log": LOG}))


def test_nothing_to_read_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="no logs found"):
        sources(tmp_path)
    with pytest.raises(BadInput, match="absent: No such file"):
        sources(tmp_path / "absent")
    assert not holds_logs(tmp_path / "absent")
