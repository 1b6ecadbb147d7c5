import asyncio
import re
from itertools import count, permutations

import pytest

from rinr import pure_tool
from rinr.lab import logs
from rinr.lab import tools as lab
from rinr_core.agent.loop import Limits
from rinr_core.agent.tools import FunctionTool, load_tools
from rinr_core.budgets import Budget
from rinr_core.harness import Harness
from rinr_core.models.endpoint import Endpoint, EndpointSettings
from rinr_core.records import Call
from rinr_core.redaction import RedactionSettings
from rinr_core.store import RunStore, write_versioned
from rl.curriculum.settings import CurriculumSettings
from rl.curriculum.variants import HELD_OUT, Augmenter
from rubrics.construction import build_rubric
from tasks_harbor.collection import read_collection, stored_splits
from tasks_harbor.columns import Columns
from tasks_harbor.grounds import Grounds
from tasks_harbor.sources import load_tasks
from tasks_harbor.splits import Splits, SplitSettings, source_groups, split, tasks_in
from tasks_harbor.trials import TrialRunner
from tasks_harbor.worked import worked_task
from tests.samples import rinr
from tests.server import refusal, serving, shown
from tests.support import make_task
from tests.tasks_harbor.test_replay import minus, true_answer

TICKS = count()


@pure_tool
def clock(zone: str) -> int:
    return next(TICKS)


TOOLS = {**load_tools(["rinr.lab.tools"]), "minus": FunctionTool(minus), "clock": FunctionTool(clock)}


def task_of(instruction, *steps):
    calls = [Call(tool=tool, arguments=arguments) for tool, arguments in steps]
    return worked_task(instruction, calls, [asyncio.run(TOOLS[call.tool].run(call)) for call in calls], TOOLS)


def differences(wording, pairs=((90, 1), (80, 2), (70, 3), (60, 4))):
    return [task_of(wording.format(a=a, b=b), ("minus", {"a": a, "b": b})) for a, b in pairs]


def vary(folder, train, splits=None, server=None, variants=40, turns=3, tokens=None):
    splits = splits or Splits([(task,) for task in train], [], [], [], [], {})
    store, runner = RunStore(folder), TrialRunner(Grounds(TOOLS, Limits(max_turns=turns)))
    runner.ledger.budget = Budget(tokens=tokens)
    write_versioned(store.splits, {"links": splits.assigned})
    settings = server and EndpointSettings(url=server.url, model="m", retries=0)
    endpoint = server and Endpoint("augmenter", settings, RedactionSettings())
    augmenter = Augmenter(splits, runner, store, RedactionSettings(), endpoint, 1)
    return augmenter.vary(train, Harness(), CurriculumSettings(variants=variants), 0)


@pytest.fixture(scope="module")
def lab_run(tmp_path_factory):
    """A third of the train groups have become demonstrations."""
    folder = tmp_path_factory.mktemp("lab")
    logs.write_logs(folder / "logs.jsonl", conversations=500)
    tasks = load_tasks(folder / "logs.jsonl", Columns(), TOOLS, RedactionSettings()).tasks
    splits = split([task for task in tasks if task.reference], SplitSettings(), 0, {})
    train = tasks_in(splits.train[len(splits.train) // 3 :])
    return folder, splits, train, vary(folder, train, splits, variants=100)


def test_every_reference_is_the_true_answer(lab_run):
    *_, made = lab_run
    assert made.ways["swapped"] > 15 and made.ways["chained"] > 2
    for task in made.tasks:
        question = task.instruction
        if chain := re.fullmatch(r"Let X be what cloned_with gives for plasmid (\w+)\. (.*)", question):
            question = re.sub(r"\bX\b", lab.cloned_with(chain[1]), chain[2])
        assert task.reference == true_answer(question)


def test_variants_join_open_train_groups_and_ask_nothing_that_is_held_out(lab_run):
    _, splits, train, made = lab_run
    closed = [task for task in tasks_in(splits.train + splits.dev + splits.gate + splits.test) if task not in train]
    for group in source_groups([*train, *closed, *made.tasks]):
        if any(task in made.tasks for task in group):
            assert any(task in train for task in group) and not any(task in closed for task in group)
    assert not any(all(call in new.method for call in old.method) for old in closed for new in made.tasks)


def test_variants_are_stored_as_generated_train_packages_that_pass_the_check(lab_run):
    folder, *_, made = lab_run
    for name in ("run.json", "config.yaml"):
        (folder / name).write_text("{}")
    stored = read_collection(folder / "variants")
    assert len(stored) == len(made.tasks) and all(task.source.startswith("generated") for task in stored)
    assert split(stored, SplitSettings(), 1, stored_splits(folder / "variants")).sizes == {"train": len(stored)}
    assert rinr("tasks", "check", folder / "variants") == 0


def test_a_task_from_the_logs_and_a_variant_with_its_calls_share_a_link(lab_run):
    task = lab_run[2][0]
    assert task_of("In other words", *((call.tool, call.arguments) for call in task.method)).links[0] in task.links


def test_one_tasks_answer_feeds_another_if_the_agent_has_the_turns(tmp_path):
    train = differences("What is {a} less {b}?", [(50, 8), (42, 5)])
    made = vary(tmp_path, train)
    (chain,) = (task for task in made.tasks if "chained" in task.source)
    assert chain.instruction == "Let X be the answer to this: What is 50 less 8?\nThen answer this: What is X less 5?"
    assert chain.reference == "37" and len(chain.method) == 2
    assert "chained" not in vary(tmp_path, train, turns=2).ways


@pytest.mark.parametrize("held_by", ["nothing", "test", "a demonstration", "an earlier run"])
def test_a_swap_that_asks_a_held_out_question_in_other_words_is_dropped(tmp_path, held_by):
    train = differences("What is {a} less {b}?", [(n + 100, n) for n in range(1, 6)])
    held = tuple(differences("Take {b} from {a}.", [(a + 100, b) for a, b in permutations(range(1, 6), 2)]))
    groups = [(task,) for task in train] + [held] * (held_by == "a demonstration")
    assigned = {task.links[0]: "test" for task in held if held_by == "an earlier run"}
    made = vary(tmp_path, train, Splits(groups, [], [], [held] * (held_by == "test"), [], assigned))
    assert bool(made.tasks) == (held_by == "nothing") == (HELD_OUT not in made.dropped)


def test_swapped_numbers_keep_their_order(tmp_path):
    train = differences("How far apart are {a} and {b}?", [(n + 3, n) for n in range(10, 300, 10)])
    made = vary(tmp_path, train)
    assert made.tasks and all(int(task.reference) > 0 for task in made.tasks)


@pytest.mark.parametrize(
    "train",
    [
        [
            task_of(f"What is {a} less {b}, a {w} number?", ("minus", {"a": a, "b": b}))
            for a, b, w in [(9, 2, "even"), (8, 3, "odd")]
        ],
        differences("What is {a} less {b}? Mind that {a} is large."),
        [*differences("Compare {a} and {b}."), task_of("Compare 5 and 50.", ("minus", {"a": 50, "b": 5}))],
        [task.model_copy(update={"reference": "0"}) for task in differences("Is {a} below {b}?")],
        [task.model_copy(update={"rubric": task.rubric[:1]}) for task in differences("What is {a} less {b}?")],
        [
            task_of(f"If {e} is blunt, what is the GC of {p}?", ("ends", {"enzyme": e}), ("gc", {"plasmid": p}))
            for e, p in [("SmaI", "pRL10"), ("EcoRV", "pRL11"), ("PvuII", "pRL12")]
        ],
        [
            task_of(f"{ask} in {zone}?", ("clock", {"zone": zone}))
            for ask in ("Time", "Hour")
            for zone in ("Oslo", "Rome")
        ],
    ],
    ids=["described", "twice", "two methods", "not the result", "own rubric", "branch", "changing tool"],
)
def test_a_task_whose_answer_may_not_follow_from_its_calls_is_not_varied(tmp_path, train):
    assert not vary(tmp_path, train).tasks


CHAIN = [{"tool": "cloned_with", "arguments": {"plasmid": "pRL12"}}, {"tool": "ends", "arguments": {"enzyme": "$1"}}]
ASKED = "Which ends did the cloning enzyme of pRL12 leave?"
PARENT = task_of("How GC-rich is pRL10?", ("gc", {"plasmid": "pRL10"}))


def augmenter(request=ASKED, calls=CHAIN, afresh=CHAIN):
    return lambda sent: (
        {"request": request, "calls": calls, "answer": "7"} if "example" in shown(sent) else {"calls": afresh}
    )


def test_a_proposals_reference_comes_from_running_its_calls(tmp_path):
    with serving(augmenter()) as server:
        (task,) = vary(tmp_path, [PARENT], server=server).tasks
    assert (task.instruction, task.reference) == (ASKED, lab.ends(lab.cloned_with("pRL12")))
    assert set(PARENT.links) < set(task.links) and PARENT.reference not in str(server.requests)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (augmenter(afresh=CHAIN[:1]), "other steps"),
        (augmenter(afresh=[]), "other steps"),
        (augmenter(request="Which ends did the cloning enzyme of pRL13 leave?"), "no valid reply"),
        (augmenter(request=f"{ASKED} Say it 2 times."), "no valid reply"),
        (augmenter(calls=CHAIN[::-1]), "no valid reply"),
        (augmenter(calls=[{"tool": "guess", "arguments": {}}]), "no valid reply"),
        (augmenter(request=f"{ASKED} The answer is {lab.ends(lab.cloned_with('pRL12'))}."), "marks the answer"),
        (lambda _: refusal(500, "down"), "did not answer"),
    ],
)
def test_a_doubtful_proposal_is_dropped(tmp_path, script, reason):
    with serving(script) as server:
        made = vary(tmp_path, [PARENT], server=server)
    assert not made.tasks and reason in str(made.dropped)


def test_the_augmenter_is_not_asked_for_more_than_the_token_budget_holds(tmp_path):
    with serving(augmenter()) as server:
        assert not vary(tmp_path, [PARENT], server=server, tokens=5000).tasks and not server.requests


@pytest.mark.parametrize(
    ("wording", "answer", "kept"),
    [
        ("A dozen boxes hold 7 pens each. Count the pens.", 84, False),
        ("12 boxes hold 7 pens each. Count the pens.", 19, False),
        ("With 7 pens in each of 12 crates, how many pens are there?", 84, False),
        ("12 boxes hold 7 pens each. Count the pens.", 84, True),
    ],
    ids=["other numbers", "other answer", "held out", "sound"],
)
def test_a_rewording_is_kept_only_if_it_leads_back_to_the_reference(tmp_path, wording, answer, kept):
    choice = make_task("Is this spam? Win a prize", "yes", rubric=build_rubric("yes", ["yes", "no"]))
    train = [make_task("How many pens are in 12 boxes of 7?", "84"), choice]
    test = make_task("Hi! With 7 pens in each of 12 crates, how many pens are there? Thanks", "84")
    splits = Splits([(task,) for task in train], [], [], [(test,)], [], {})
    with serving(lambda _: {"request": wording, "thinking": "", "answer": answer}) as server:
        made = vary(tmp_path, train, splits, server)
    assert [(task.instruction, task.reference) for task in made.tasks] == [(wording, "84")] * kept
    assert not any(word in str(server.requests) for word in ("84", "spam"))
