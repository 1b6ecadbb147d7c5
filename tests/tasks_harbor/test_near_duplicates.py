import random
from collections import Counter
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks_harbor.near_duplicates import near_duplicates

CUTS = "How many times does EcoRI cut pRL12?"
PROTOCOL = "Write a short protocol for extracting genomic DNA from frozen mouse liver using a spin column."
PREAMBLE = (
    "You are a careful assistant in a molecular biology lab. Read the request below, think through every step, "
    "consult the usual references where needed, and reply in plain language that a new student could follow.\n"
)
SAME = [
    (CUTS, "how many  times does ecori cut prl12"),
    (CUTS, CUTS.upper()),
    (CUTS, "Hi! Could you please tell me how many times EcoRI cuts pRL-12? Thanks!"),
    (CUTS, "How many tiems does **EcoRI** cut pRL12?"),
    (CUTS, "How many times does EcoRI cut pRL12? It is for my cloning project."),
    ("What is the recognition site of EcoRI?", "What's the EcoRI recognition site?"),
    ("What is 17 * 2,300?", "Calculate 17*2300, please."),
    ("What is photosynthesis?", "what is photosynthsis"),
    ("What is the capital of Australia?", "What is the capital of Austrlaia?"),
    ("Why doesn't my gel run?", "Why does my gel not run?"),
    (PROTOCOL, PROTOCOL.replace("short", "brief")),
    (PROTOCOL, PROTOCOL.replace("frozen", "frozem").replace("a spin", "a standard spin")),
    (PREAMBLE + CUTS, PREAMBLE.replace("\n", " ") + "how many times exactly does EcoRI cut pRL12"),
    ("限制性内切酶的识别位点是什么", "请问限制性内切酶的识别位点是什么呢。谢谢"),
    ("プラスミドの抽出方法を教えて", "プラスミドの抽出方法を詳しく教えてください。"),
    ("", " \n"),
]
DIFFERENT = [
    *((CUTS, CUTS.replace(*swap)) for swap in [("EcoRI", "BamHI"), ("EcoRI", "EcoRV"), ("12", "13")]),
    ("Which site does HindII cut?", "Which site does HindIII cut?"),
    *(("What is 17 * 23?", f"What is {other}?") for other in ["17 * 24", "17 + 23", "-17 * 23", "1.7 * 23"]),
    ("What is the capital of Iceland?", "What is the capital of Ireland?"),
    ("What is the capital of Virginia?", "What is the capital of West Virginia?"),
    ("What is the molar mass of glucose?", "What is the molar mass of sucrose?"),
    ("What is the boiling point of ethanol?", "What is the boiling point of methanol?"),
    ("Which of these genes are essential?", "Which of these genes are not essential?"),
    ("Convert Celsius to Fahrenheit", "Convert Fahrenheit to Celsius"),
    ("Name the molecule CC(O)C", "Name the molecule CCOC"),
    ("Who are you?", "Who am I?"),
    ("Translate " + "acgt" * 50 + "a", "Translate " + "acgt" * 50 + "c"),
    ("Fold the peptide MKTAYIAKQR", "Fold the peptide MKTAYIAKQ"),
    ("法国的首都是哪里", "德国的首都是哪里"),
    ("🙂", "🧬"),
]


@pytest.mark.parametrize("pair", SAME, ids=range(len(SAME)))
def test_copies_are_grouped_in_either_order(pair: tuple[str, str]) -> None:
    assert near_duplicates(["Something else entirely", *pair]) == [0, 1, 1]
    assert near_duplicates(pair[::-1]) == [0, 0]


@pytest.mark.parametrize("pair", DIFFERENT, ids=range(len(DIFFERENT)))
def test_another_value_makes_another_request(pair: tuple[str, str]) -> None:
    assert near_duplicates(pair) == near_duplicates(pair[::-1]) == [0, 1]


@pytest.mark.parametrize("pair", [*DIFFERENT[:10], ("What is osmosis?", "What is mitosis?")], ids=range(11))
def test_a_shared_preamble_does_not_make_copies(pair: tuple[str, str]) -> None:
    assert near_duplicates([PREAMBLE + text for text in pair]) == [0, 1]


def made_up_words(count: int, seed: int) -> list[str]:
    draw = random.Random(seed)
    return ["".join(draw.choices("bdefhiklmoprs", k=9)) for _ in range(count)]


def test_a_plain_word_that_many_others_replace_is_a_value() -> None:
    texts = [PROTOCOL.replace("liver", organ) for organ in ("liver", "brain", "kidney")]
    assert near_duplicates(texts) == [0, 1, 2]


def test_copies_are_found_within_a_large_template() -> None:
    slots = product(made_up_words(30, seed=0), made_up_words(30, seed=1))
    texts = [f"{PREAMBLE}Does {drug} inhibit {target} in cultured cells?" for drug, target in slots]
    copies = [text.replace("inhibit", "inhbit") for text in texts[::50]]
    assert near_duplicates(texts + copies) == [*range(900), *range(0, 900, 50)]


def test_small_steps_do_not_chain_into_one_group() -> None:
    words = made_up_words(200, seed=0)
    groups = near_duplicates([" ".join(words[:length]) for length in range(10, 200)])
    assert max(Counter(groups).values()) <= 10


def test_any_number_of_exact_copies_is_one_group() -> None:
    assert near_duplicates([CUTS] * 1000) == [0] * 1000


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text() | st.lists(st.sampled_from((PROTOCOL + " . 7 \ud800").split())).map(" ".join), max_size=8))
def test_each_text_points_to_the_first_of_its_group_as_its_copy_does(texts: list[str]) -> None:
    groups = near_duplicates(texts + texts)
    assert groups == near_duplicates(texts) * 2
    assert all(first <= index and groups[first] == first for index, first in enumerate(groups))
