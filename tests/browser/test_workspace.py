"""The workspace as a person uses it."""

import io
import re

from PIL import Image
from playwright.sync_api import expect

from tests.marks import needs_sandbox
from tests.workspace import solved

TABLE = b"strain,od\nwild type,0.52\nknockout,0.25\n"
CODE = """rows = [line.split(',') for line in open('od.csv')][1:]
open('ratios.csv', 'w').write('strain,ratio\\n' + ''.join(f'{s},{float(od) / .52:.2f}\\n' for s, od in rows))
import shutil; shutil.copy('gel.png', 'plot.png')
print(len(rows), 'strains')"""
MARKDOWN = """## Growth
The knockout reaches **48%** of the wild type's `OD600`.

| strain | OD |
|---|--:|
| wild type | 0.52 |
| knockout | 0.25 |"""
PASS_FILE = """([kind, name]) => {
    const data = new DataTransfer();
    data.items.add(new File(["a,b"], name));
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    document.activeElement.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def box(page):
    return page.get_by_label("Message", exact=True)


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=re.compile(f"^{name}")).click()


def send(page, text):
    turn = page.locator(f"#turn-{page.locator('.turn').count() + 1}")
    box(page).fill(text)
    box(page).press("Enter")
    return turn


def ask(page, text):
    expect(turn := send(page, text)).to_have_attribute("aria-busy", "false")
    return turn


def attach(page, files):
    with page.expect_file_chooser() as chooser:
        button(page, "Attach").click()
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()])


def write(within, fold, label, text):
    within.get_by_text(fold, exact=True).press("Enter")
    within.get_by_label(label).fill(text)
    button(within, "Save").click()
    expect(within.get_by_label(label)).to_be_hidden()


def stored(page, client):
    return client.read(f"/api/conversations/{page.url.split('/')[4]}")


def png():
    Image.linear_gradient("L").resize((360, 120)).save(image := io.BytesIO(), "PNG")
    return image.getvalue()


@needs_sandbox
def test_upload_ask_correct_inspect_and_download(page, client, look):
    look("new")
    attach(page, {"od.csv": TABLE, "gel.png": png()})
    expect(page.locator(".pending .chip")).to_have_count(2)
    for kind in ("drop", "paste"):
        page.evaluate(PASS_FILE, [kind, f"{kind} #1?.csv"])
        button(page, f"Take back {kind} #1?.csv").click()
        expect(page.locator(".pending .chip")).to_have_count(2)
    look("pending")
    expect(ask(page, "Are you blind to this gel?").locator(".notice")).to_contain_text("does not take images")
    expect(ask(page, f"run {CODE}###").locator(".answer")).to_have_text("It gave 2 strains")
    turn = ask(page, f"say {MARKDOWN}")
    expect(turn.get_by_role("cell", name="0.25")).to_have_css("text-align", "right")

    button(turn, "Not helpful").press("Enter")
    expect(button(turn, "Not helpful")).to_have_attribute("aria-pressed", "true")
    expect(button(turn, "Not helpful")).to_be_focused()
    write(turn, "Correct…", "The right answer", "It reaches 48.1%.")
    opinion = stored(page, client)["turns"][2]["opinion"]
    assert (opinion["rating"], opinion["correction"]) == (-1, "It reaches 48.1%.")
    box(page).fill("half a thought")
    look("chat")

    follow(page, "Trajectory")
    expect(page.locator("#step-1-1")).to_contain_text("A table of 2 rows")
    expect(page.locator("#turn-2")).to_contain_text("double, python, bash")
    look("trajectory")
    follow(page, "Compute")
    expect(page.locator("#turn-2")).to_contain_text(re.compile(r"CPU · \d+ MB.*ratios.csv.*2 strains", re.DOTALL))
    expect(page.locator("#turn-3")).to_be_hidden()
    look("compute")
    follow(page, "Results")
    expect(page.get_by_role("cell", name="0.48")).to_be_visible()
    expect(page.get_by_alt_text("plot.png")).to_have_js_property("naturalWidth", 360)
    with page.expect_download() as download:
        page.get_by_label("Download ratios.csv").click()
    assert download.value.path().read_text() == "strain,ratio\nwild type,1.00\nknockout,0.48\n"
    look("results")
    follow(page, "Chat")
    expect(box(page)).to_have_value("half a thought")


def test_an_answer_streams_through_a_reload_and_errors_lose_nothing(page, client, errors, look):
    before = len(client.read("/api/conversations"))
    page.get_by_label("Keep out of learning").check()
    attach(page, {"big.bin": bytes(2**20 + 1)})
    expect(page.get_by_role("alert")).to_contain_text("1 MB at most")
    assert len(client.read("/api/conversations")) == before

    expect(ask(page, "break off")).to_contain_text("This answer failed.")
    assert stored(page, client)["conversation"]["private"]
    page.get_by_text("Correct…", exact=True).click()
    page.get_by_label("The right answer").fill("not yet saved")
    answer = send(page, "ramble on").locator(".answer")
    expect(answer).to_contain_text("word word")
    expect(page.get_by_label("The right answer")).to_have_value("not yet saved")
    send(page, "too soon")
    expect(page.get_by_role("alert")).to_contain_text("still being answered")
    assert "409" in errors.pop()
    look("streaming")

    page.reload()
    follow(page, "Trajectory")
    page.go_back()
    expect(answer).to_contain_text(f"{answer.inner_text()} word")
    button(page, "Stop").click()
    expect(page.locator("#turn-2")).to_contain_text("You stopped this answer.")
    expect(box(page)).to_have_value("too soon")
    page.get_by_label("Keep out of learning").click()
    expect(page.locator("#sidebar [aria-current]")).not_to_contain_text("kept out")
    assert not stored(page, client)["conversation"]["private"]

    page.set_viewport_size({"width": 390, "height": 800})
    button(page, "Menu").click()
    look("menu")
    page.get_by_label("Search titles").fill("OFF break")
    page.keyboard.press("Enter")
    expect(page.locator("main .entry")).to_have_text([re.compile("break off")])


@needs_sandbox
def test_what_looks_like_a_page_stays_text(page, client, endpoint, look):
    markup = "<img src=x onerror=document.title=1><script>document.title=1</script>"
    name, drawing = "\"'><img src=x onerror=document.title=1>.csv", "<svg onload='document.title=1'/>"
    attach(page, {name: f"{markup},b\n{markup},2\n".encode(), "drawing.svg": drawing.encode()})
    expect(page.locator(".pending")).to_contain_text(name)
    links = f"![plot]({endpoint.url}/plot.png) [press](javascript:document.title=1) [here](/?x) {'long' * 80}"
    turn = ask(page, f"say {markup} {links}")
    expect(turn.locator(".answer")).to_contain_text(markup)
    expect(turn.locator(".answer a")).to_have_text(["plot"])
    turn = ask(page, f"run open('page.html', 'w').write({markup!r}); print({markup!r})###")
    write(turn, "Correct…", "The right answer", f"</textarea>{markup}")
    conversation = page.url
    for address in (
        *(f"{conversation}/{view}" for view in ("chat", "trajectory", "compute", "results")),
        "/learning/tasks",
    ):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("body :is(img, script, svg, iframe)")).to_have_count(0)
        look(f"markup-{address.rpartition('/')[2]}")


def test_review_learn_promote_roll_back_and_purge(page, client, look):
    for other in client.read("/api/conversations"):
        client.patch(f"/api/conversations/{other['id']}", json={"private": True})
    words = [f"zq{letter}{letter}" for letter in "abcdefghijkl"]
    paths = {word: client.new() for word in words}
    for word, path in paths.items():
        client.ask(path, solved("shout", word)[0])
        if word != words[0]:
            client.patch(f"{path}/turns/1", json={"correction": solved("shout", word)[1]})
    for text in (
        "say Agarose gels separate DNA by size.",
        "say Which buffer suits EcoRI?",
        "say Primers need a GC clamp.",
    ):
        client.ask(client.new(), text)

    follow(page, "Learning")
    look("learning-before")
    follow(page, "Tasks and rubrics")
    shout, gels, buffer, primers = (
        page.locator(".task", has_text=text) for text in (words[0], "gels", "EcoRI", "clamp")
    )
    expect(page.locator(".task").nth(3)).to_contain_text("waits for review")
    write(shout, "Correct…", "The right answer", solved("shout", words[0])[1])
    expect(shout).to_contain_text("has a reference")
    button(gels, "Confirm the answer").click()
    expect(gels).to_contain_text("has a reference")
    write(buffer, "Edit criteria…", "The judge's criteria", "buffer: It names a buffer.")
    expect(buffer.get_by_role("listitem")).to_contain_text(["It names a buffer."])
    primers.get_by_text("Edit criteria…").click()
    look("tasks")
    button(primers, "Drop").click()
    expect(primers).to_have_count(0)

    follow(page, "Versions")
    button(page, "Learn now").click()
    expect(page.locator("#cycles")).to_contain_text("running")
    expect(page.locator("#cycles")).to_contain_text("It made version 2.", timeout=180_000)
    first, second = page.locator("#version-1"), page.locator("#version-2")
    expect(second).to_contain_text("0 of 0 conversations went badly")
    expect(page.get_by_role("rowheader", name="mirror")).to_be_visible()
    expect(page.get_by_role("img", name="gate tasks passed")).to_be_visible()
    (edit := page.locator(".edit", has_text="accepted").first).locator("summary").click()
    expect(edit.locator("pre")).to_contain_text("+## Worked example")
    look("learning")
    button(second, "Promote").click()
    expect(second.locator(".badge")).to_have_text("live")
    button(second, "Roll back").click()
    expect(first.locator(".badge")).to_have_text("live")
    assert client.standings() == ["live", "rolled back"]

    page.goto(paths[words[0]].removeprefix("/api"))
    button(page, "Purge").click()
    look("purge")
    button(page, "Cancel").click()
    assert client.get(paths[words[0]]).is_success
    button(page, "Purge").click()
    button(page, "Purge for good").click()
    expect(page.locator("main dd")).to_have_text(["1", "1", re.compile(".")])
    expect(page.locator("body")).not_to_contain_text(words[0])
    look("purged")
    assert client.get(paths[words[0]]).status_code == 404
    follow(page, "Learning")
    follow(page, "Version 2")
    expect(page.locator("#chosen")).to_contain_text("At the gate, against version 1")
