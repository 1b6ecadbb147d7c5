"""Skill scoping: recall on other wordings, false inclusion and time a request, by meaning and by exact words.

scripts/bench scoping [--json] [--data FOLDER] [--part tuning]

The bar and the margins were chosen on the tuning part. The default is the other part.
"""

import argparse
import random
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

from figures import show

from harness_evolution.scopes import described_scope, learn_scope
from rinr.lab import tools
from rinr.lab.logs import FAMILIES
from rinr_core import meaning
from rinr_core.files import json_lines
from rinr_core.harness import Harness, Scope, Skill, words_of
from rinr_core.records import Message

# Generated, one for each of FAMILIES.
LAB_DESCRIPTIONS = (
    "Look up the recognition site of a restriction enzyme.",
    "Say whether an enzyme leaves blunt or sticky ends.",
    "Count how many times an enzyme cuts a plasmid.",
    "Work out the GC content of a plasmid.",
    "Find the site that a plasmid's insert was cloned into.",
)
EXAMPLES = 4


def routed(harness, requests):
    """Recall, and wrong skills a prompt, over pairs of a request and its skill's name."""
    given = [({skill.name for skill in harness.skills_for(request)}, name) for request, name in requests]
    return {"recall": mean(name in names for names, name in given), "wrong": mean(len(n - {x}) for n, x in given)}


def described(tuning, unrelated):
    """Skills that have only a description. For exact words, a scope is its words that at most two others have."""
    lines = Path(__file__).with_name("scoping_skills.txt").read_text().splitlines()[1:]
    rows = {f"s{at}": line.split(" | ") for at, line in enumerate(lines)}
    scored = list(rows)[0 if tuning else 1 :: 2]
    spread = Counter(word for text, _ in rows.values() for word in set(words_of(text)))
    scopes = {
        "words": lambda text: Scope(when=[word for word in words_of(text) if spread[word] <= 3]),
        "meaning": lambda text: described_scope([]),
    }
    figures = {}
    for method, scope_of in scopes.items():
        skills = {name: Skill(name=name, description=text, scope=scope_of(text)) for name, (text, _) in rows.items()}
        for size, groups in ((4, [scored[at::25] for at in range(25)]), (200, [list(rows)])):
            results = []
            for names in groups:
                harness = Harness(skills=[skills[name] for name in names])
                result = routed(harness, [(rows[name][1], name) for name in names if name in scored])
                if unrelated:
                    result["unrelated"] = mean(bool(harness.skills_for(request)) for request in unrelated)
                results.append(result)
            figures |= {f"generated_{size}_{method}_{key}": mean(r[key] for r in results) for key in results[0]}
            new = [f"{rows[name][1]} ({size})" for name in scored]
            figures[f"generated_{size}_{method}_new_ms"] = milliseconds(harness, new)
            figures[f"generated_{size}_{method}_again_ms"] = milliseconds(harness, new)
    return figures


def milliseconds(harness, requests):
    start = time.process_time()
    for request in requests:
        harness.skills_for(request)
    return 1000 * (time.process_time() - start) / len(requests)


def learnt(case, kinds, descriptions=None):
    """A skill for each kind, which is a pair of train and test requests."""
    figures = {}
    for amount, most in (("few", EXAMPLES), ("all", None)):
        skills = defaultdict(list)
        for at, (train, _) in enumerate(kinds):
            wanted, unwanted = train[:most], [r for other, _ in kinds if other is not train for r in other]
            examples = [(Message(role="user", text=r), Message(role="assistant", text="-")) for r in train[:EXAMPLES]]
            text = descriptions[at] if descriptions else "Worked examples."
            skill = Skill(name=f"s{at}", description=text, examples=examples)
            scopes = {
                "words": learn_scope(wanted, unwanted),
                "meaning": learn_scope(wanted, unwanted, topic=skill.topic),
            }
            for method, scope in scopes.items():
                skills[method].append(skill.model_copy(update={"scope": scope}))
        for method, made in skills.items():
            result = routed(Harness(skills=made), with_names(kinds))
            figures |= {f"{case}_{amount}_{method}_{key}": figure for key, figure in result.items()}
    return figures


def with_names(kinds):
    return [(request, f"s{at}") for at, (_, test) in enumerate(kinds) for request in test]


def lab_kinds(train, test):
    draws = random.Random(0)

    def requests(wordings):
        return [
            wording.format(enzyme=draws.choice(list(tools.ENZYMES)), plasmid=draws.choice(tools.PLASMIDS))
            for wording in wordings * (60 // len(wordings))
        ]

    return [(requests(family.wordings[train]), requests(family.wordings[test])) for family in FAMILIES]


def lab_described(kinds):
    """Descriptions alone, on one narrow subject: at the usual bar, and at one set above the other kinds."""
    figures = {}
    for bar in ("usual", "set"):
        skills = []
        for at, text in enumerate(LAB_DESCRIPTIONS):
            unwanted = [r for other, (train, _) in enumerate(kinds) if other != at and bar == "set" for r in train]
            scope = described_scope([], topic=(text,), unwanted=unwanted)
            skills.append(Skill(name=f"s{at}", description=text, scope=scope))
        result = routed(Harness(skills=skills), with_names(kinds))
        figures |= {f"lab_described_{bar}_bar_{key}": figure for key, figure in result.items()}
    return figures


def by_label(rows):
    """The first 400 rows are for learning."""
    labels = sorted({row["label"] for row in rows})
    return [[[r["text"] for r in side if r["label"] == label] for side in (rows[:400], rows[400:])] for label in labels]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data", help="real requests")
    parser.add_argument("--part", choices=("report", "tuning"), default="report")
    options = parser.parse_args()
    tuning, data = options.part == "tuning", options.data.resolve()

    def rows(path, size):
        return [row for _, row in json_lines(data / path)][0 if tuning else size :][:size]

    meaning.similarity("Loading the encoder", ("is not timed.",))
    unseen = lab_kinds(slice(0, 3), slice(3, 6)) if tuning else lab_kinds(slice(3, 6), slice(0, 3))
    figures = learnt("lab_seen", lab_kinds(slice(6), slice(6)), LAB_DESCRIPTIONS)
    figures |= learnt("lab_unseen", unseen, LAB_DESCRIPTIONS) | lab_described(unseen)
    unrelated = []
    if (data / "labelled").is_dir() and (data / "labbench").is_dir():
        trec, scicite = (rows(f"labelled/{name}_train.jsonl", 800) for name in ("trec", "scicite"))
        subtasks = [[row["question"] for row in rows(p, 20)] for p in sorted(data.glob("labbench/*/*.jsonl"))]
        figures |= learnt("trec", by_label(trec)) | learnt("scicite", by_label(scicite))
        figures |= learnt("labbench", [(questions[:10], questions[10:]) for questions in subtasks])
        unrelated = [row["text"] for row in trec[:400]]
    else:
        print(f"{data} lacks TREC, SciCite or LAB-Bench, so only generated requests are used.", file=sys.stderr)
    figures |= described(tuning, unrelated)
    show(figures, options.json, digits=3)


if __name__ == "__main__":
    main()
