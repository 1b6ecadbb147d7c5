"""The pages as the server renders them. tests/browser uses them as a person would."""

import json
import re
from typing import get_args

import pytest

from rinr.report import read_summary
from rinr.serving.pages.prose import prose
from rinr.serving.pages.rendering import templates
from rinr.serving.records import Conversation, Gate, Purged, Turn
from rinr.serving.releases import Releases
from rinr.serving.settings import ServeSettings
from rinr.serving.workspace import Workspace
from rinr_core.harness import Harness
from rinr_core.records import Stop
from rinr_core.store import RunStore
from tests.workspace import copy_of, served


@pytest.mark.parametrize(
    "markdown",
    [
        "<script>1</script> <img src=x>",
        "[a](javascript:1) [b](JaVa&#83;cript:1) <javascript:1>",
        "[a](data:text/html,x) ![b](data:image/png;base64,AA)",
        "[a](/api/versions) ![b](plot.png)",
        '```"><img src=x>\n<b>\n```',
    ],
)
def test_markdown_gives_no_element_that_runs_or_fetches(markdown):
    assert set(re.findall(r"<(\w+)", prose(markdown))) <= {"p", "pre", "code"}


def test_a_link_opens_apart_and_a_table_needs_no_style_attribute():
    html = prose("|a|\n|-:|\n|[b](https://example.org)|")
    assert 'rel="noopener noreferrer"' in html and '<td class="right">' in html and "style" not in html


@pytest.mark.parametrize("status", [*sorted(set(get_args(Stop)) - {"answered"}), "stopped", "failed", "interrupted"])
def test_an_answer_that_is_not_whole_says_so(status):
    turn = Turn(conversation="c", number=1, text="why", answer="because", status=status)
    assert re.search(r'<p class="not[\w ]+">\w', templates.get_template("turns.html.jinja").module.chat(turn))


def test_a_purge_names_the_weights_that_cannot_forget():
    purged = Purged(tasks=1, cycles=(1,), skills=("cutting",), weights=("policies/ab12",), versions=(2,))
    page = templates.get_template("purged.html.jinja").render(purged=purged, run="run", latest=[], has_more=False)
    assert all(part in page for part in ("cutting", "policies/ab12", "version 2")) and "No weights" not in page


def test_a_running_turn_is_streamed_as_html_and_the_stream_ends_with_it(client):
    client.say(path := client.new(), "ramble on")
    with client.stream("GET", f"{path.removeprefix('/api')}/chat/events") as events:
        lines = events.iter_lines()
        next(line for line in lines if line and "<p>word word" in json.loads(line[6:]))
        client.post(f"{path}/stop")
        assert "event: end" in list(lines)


@pytest.mark.parametrize("address", ["/conversations/gone", "/conversations/gone/results", "/learning?version=99"])
def test_an_old_link_gets_a_page(client, address):
    answer = client.get(address)
    assert answer.status_code == 404 and "<h2>There is no" in answer.text


def test_thousands_of_conversations_and_a_version_offered_by_hand(run, tmp_path):
    workspace = Workspace(RunStore(run := copy_of(run, tmp_path)))
    gate = Gate(against=1, overall=read_summary(workspace.run).evaluation.overall, families={}, refusal="it is worse")
    harness = workspace.run.save_harness(Harness(instructions="Be <b>brief</b>."))
    Releases(workspace, ServeSettings()).submit(None, harness, gate)
    with workspace.transaction():
        for number in range(3000):
            workspace.put(Conversation(id=f"c{number}", version=1, title=f"Gel {number}.", changed=number + 1))
    workspace.close()

    def listed(address):
        return re.findall(r"Gel (\d+)\.", client.get(address).text.partition("<main")[2])

    with served(run) as client:
        home = client.get("/").text
        assert home.count("Gel ") == 30 and "Gel 2999." in home and "All conversations" in home
        assert listed("/conversations?words=gel+1234") == ["1234"]
        assert listed("/conversations?page=2")[0] == "2949" and listed("/conversations?page=999")[-1] == "0"
        page = client.get("/learning?version=2").text
        assert "+Be &lt;b&gt;brief" in page and "It is worse" in page and "Learning is off" in page
        assert "/promote" not in page and "/roll-back" not in page
