"""Which conversations give which references."""

import pytest

from rinr.serving.files import Files
from rinr.serving.harvest import Spoken, harvest
from rinr.serving.records import Opinion, Step, Turn
from rinr_core.agent.tools import FunctionTool
from rinr_core.records import Call
from rinr_core.redaction import RedactionSettings
from tasks_harbor.grounds import Grounds
from tasks_harbor.worked import worked_task


def double(number: int) -> int:
    return 2 * number


TOOLS = {"double": FunctionTool(double)}
KNOWN = [
    worked_task(f"What is twice {n}?", [Call(tool="double", arguments={"number": n})], [f"{2 * n}"], TOOLS)
    for n in (101, 102)
]


def doubled(wording, number, **opinion):
    step = Step(by="model", name="double", arguments={"number": number}, result=f"{2 * number}")
    return {
        "text": wording.format(number),
        "steps": [step],
        "answer": f"It is {2 * number}.",
        "opinion": Opinion(**opinion),
    }


@pytest.fixture
def crops(tmp_path):
    def of(*conversations, system=""):
        spoken = [
            Spoken(
                system,
                [Turn(conversation=f"c{at}", number=n, status="answered", **turn) for n, turn in enumerate(turns, 1)],
                Files(tmp_path),
            )
            for at, turns in enumerate(conversations)
        ]
        return harvest(spoken, KNOWN, Grounds(TOOLS), RedactionSettings(), tmp_path)

    return of


def usable(found):
    return [crop.task.reference for crop in found if not crop.obstacle]


@pytest.mark.parametrize(
    ("wording", "ratings", "references"),
    [
        ("What is the square of {}?", [0, 0, 0], []),
        ("What is the square of {}?", [1, 1, -1, -1], []),
        ("What is the double of {}?", [1, 1, 0, 0, 0, -1], ["20", "22", "24", "26", "28"]),
        ("What is twice {}?", [0], ["20"]),
    ],
)
def test_the_agents_calls_give_a_reference_only_if_people_or_the_runs_tasks_bear_them_out(
    crops, wording, ratings, references
):
    found = crops(*([doubled(wording, number, rating=rating)] for number, rating in enumerate(ratings, 10)))
    assert usable(found) == references and sum(crop.awaits_review for crop in found) == len(ratings) - len(references)


def test_a_correction_stands_until_the_request_changes(crops):
    first, doubt = (
        doubled("What is the square of {}?", 11, correction="121"),
        {"text": "Are you sure?", "answer": "Yes."},
    )
    assert usable(crops([first, doubt])) == ["121"]
    assert usable(crops([first, {"text": "Sorry, I meant 12, not 11.", "answer": "24"}])) == []
    assert crops([doubled("What is twice {}?", 5, dropped=True), doubt]) == []


def test_a_task_has_what_its_answer_depends_on_or_is_not_used(crops, tmp_path):
    corrected = {"answer": "No idea.", "opinion": Opinion(correction="2")}
    (crop,) = crops([{"text": "How many do we need?", **corrected}], system="We work in pairs.")
    assert "pairs" in crop.task.instruction
    assert (
        usable(crops([{"text": "Pick an enzyme.", "answer": "EcoRI"}, {"text": "How often does it cut?", **corrected}]))
        == []
    )
    (tmp_path / "uploads").mkdir()
    (tmp_path / "uploads/mice.csv").write_text("weight\n1\n3\n")
    upload = {"text": "Describe the table.", "files": ["mice.csv"], "answer": "Weights."}
    *_, crop = crops([upload, {"text": "What is the mean weight?", **corrected}])
    assert [asset.name for asset in crop.task.assets] == ["mice.csv"]
