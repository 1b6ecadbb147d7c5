"""What each skill is worth, by leaving it out; and retiring those that no longer pay for their tokens."""

from collections import defaultdict
from functools import partial
from itertools import islice
from statistics import fmean

from harness_evolution.bounds import prompt_text
from harness_evolution.edits import DeleteSkill, applied
from harness_evolution.records import Candidate, Evidence, Proposal, Review, Worth
from harness_evolution.rig import Draw, Pair
from harness_evolution.search import Search
from rinr_core.errors import BudgetSpent
from rinr_core.harness import Harness
from rinr_core.models.protocols import Policy
from rinr_core.paired import mean_interval

MAY_MATTER = 0.1  # a skill stays for as long as its interval allows a gain of this size


def review(search: Search, policy: Policy, harness: Harness, cycle: int, retire: bool) -> Review:
    done = search.journal.once(
        f"cycle {cycle}/skills", Review, partial(_review, search, policy, harness, cycle, retire)
    )
    search.retirements += done.retirements
    return done


def _review(search: Search, policy: Policy, harness: Harness, cycle: int, retire: bool) -> Review:
    settings, rig, store = search.settings, search.rig(policy, cycle), search.store
    users = defaultdict(list)
    for group in rig.shuffled(search.dev):
        for name in {skill.name for task in group for skill in harness.skills_for(task.request)}:
            users[name].append(group)
    tokens = {skill.name: search.bounds.count_tokens(prompt_text(skill)) for skill in harness.skills}
    worths, retirements, spent = list[Worth](), list[Candidate](), None
    try:
        # One at a time, the dearest first: of two skills that say the same, either can go, but not both.
        for name in sorted(tokens, key=lambda name: -tokens[name]):
            without = applied(edit := DeleteSkill(name=name), harness)
            groups = list(islice(rig.in_scope(without, harness, users[name]), settings.attribution))
            pairs = rig.pairs(without, harness, list(map(Draw, groups)))
            gain, low, high = mean_interval([pair.gain for pair in pairs])
            worth = Worth(skill=name, tokens=tokens[name], groups=len(pairs), gain=gain, low=low, high=high)
            if retire and gain < settings.rent * tokens[name] / 1000 and high < MAY_MATTER:
                reason = f"It adds {gain:.3f} to the reward ({low:.3f} to {high:.3f}) for {tokens[name]:,} tokens."
                entry = partial(
                    Candidate,
                    number=len(search.history) + len(retirements) + 1,
                    cycle=cycle,
                    proposal=Proposal(edit=edit, reason=reason, predicted_gain=None),
                    parent=store.save_harness(harness),
                    harness=store.save_harness(without),
                )
                retirement = entry(evidence=(evidence := _evidence(pairs)))
                if search.approve(retirement, harness, without):
                    harness, worth = without, worth.model_copy(update={"retired": True})
                else:
                    retirement = entry(evidence=evidence.model_copy(update={"verdict": "declined"}))
                retirements.append(retirement)
            worths.append(worth)
    except BudgetSpent as error:
        spent = str(error)
    return Review(
        cycle=cycle,
        harness=store.save_harness(harness),
        skills=tuple(worths),
        retirements=tuple(retirements),
        budget_spent=spent,
    )


def _evidence(pairs: list[Pair]) -> Evidence:
    with_skill, without = fmean(pair.candidate for pair in pairs), fmean(pair.parent for pair in pairs)
    return Evidence(verdict="retired", in_scope=len(pairs), pairs=len(pairs), parent=with_skill, candidate=without)
