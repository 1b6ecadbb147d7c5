"""Run another author's Harbor task, step by step, the way that Harbor does."""

import asyncio
import json
import math
import posixpath
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from shlex import quote
from statistics import fmean

from rinr_core.agent.sandbox.protocol import SandboxSettings
from rinr_core.errors import Fault
from rinr_core.records import Grade
from tasks_harbor.environments import BUILD_SECONDS, Place, files_in, opened, upload_tree
from tasks_harbor.foreign import Plan, Step

REWARDS = "/logs/verifier"
# The agent may have locked a planted reward in.
FRESH = f"""
chmod u+rwx /; chmod -R u+rwX /logs /tests
rm -rf /tests {REWARDS} && mkdir -p /tests {REWARDS} /logs/agent /logs/artifacts
"""
FAILED = {"reward": 0.0}


async def run_plan(plan: Plan, settings: SandboxSettings, work: Callable[[Step, Place], Awaitable[None]]) -> Grade:
    rewards: list[dict[str, float]] = []
    async with opened(plan.environment, settings) as place:
        for step in plan.steps:
            if problem := await _prepare(step, place):
                if not rewards:
                    raise Fault(problem)
                break  # the agent's earlier work has left this step nothing to stand on
            await work(step, place)
            await place.sandbox.halt()  # a process that the agent left could rewrite the reward
            rewards.append(await _verify(step, place, settings))
            if any(rewards[-1].get(name, -math.inf) < least for name, least in step.least.items()):
                break
    counted = rewards[-1:] if plan.only_last_counts else rewards
    means = {name: fmean(step.get(name, 0) for step in counted) for name in set().union(*counted)}
    reward = min(1.0, max(0.0, means.get("reward", fmean(means.values()))))
    return Grade(scores={"verifier": reward}, reward=reward, passed=reward > 1 - 1e-9)


async def _prepare(step: Step, place: Place) -> str | None:
    await place.sandbox.run(FRESH, BUILD_SECONDS)
    if (given := step.folder / "workdir").is_dir():
        await place.sandbox.upload(files_in(given), place.folder)
        if (given / "setup.sh").is_file():
            ran = await place.sandbox.run(place.script("bash setup.sh"), BUILD_SECONDS)
            if ran.status != 0:
                return f"setup.sh fails: {ran.output.strip()[-200:]}"
    if not (check := step.healthcheck):
        return None
    for retry in range(check.retries):
        await asyncio.sleep(check.interval_sec if retry else 0)
        if (await place.sandbox.run(place.script(check.command), check.timeout_sec)).status == 0:
            return None
    return f"the health check `{check.command}` fails"


async def _verify(step: Step, place: Place, settings: SandboxSettings) -> dict[str, float]:
    if not step.verifier:
        is_clean = (await place.sandbox.run(FRESH, BUILD_SECONDS)).status == 0
        return await _run_tests(step, place) if is_clean else FAILED
    async with opened(step.verifier, settings) as apart:
        for source in dict.fromkeys(
            posixpath.join(place.folder, a).rstrip("/") for a in [*step.artifacts, "/logs/artifacts"]
        ):
            with tempfile.TemporaryDirectory() as carried:
                await place.sandbox.download(source, Path(carried))
                await upload_tree(apart.sandbox, Path(carried), posixpath.dirname(source))
        return await _run_tests(step, apart)


async def _run_tests(step: Step, place: Place) -> dict[str, float]:
    for tests in [] if step.verifier_has_tests else step.tests:
        await place.sandbox.upload(files_in(tests), "/tests")
    command = f"mkdir -p {REWARDS}; rm -f {REWARDS}/reward.*; chmod +x /tests/test.sh; /tests/test.sh"
    ran = await place.sandbox.run(
        f"chmod u+rwx {quote(place.folder)}; " + place.script(command, step.variables), step.seconds
    )
    if ran.status is None:
        return FAILED  # the tests run the agent's work, so it is that which hangs or overflows
    with tempfile.TemporaryDirectory() as logs, suppress(OSError, ValueError, TypeError, AttributeError):
        await place.sandbox.download(REWARDS, Path(logs))
        if (several := Path(logs, "verifier/reward.json")).exists():
            rewards = {name: float(value) for name, value in json.loads(several.read_bytes()).items()}
        else:
            rewards = {"reward": float(several.with_suffix(".txt").read_text())}
        if rewards and all(map(math.isfinite, rewards.values())):
            return rewards
    raise Fault(f"test.sh wrote no reward: {ran.output.strip()[-200:]}")
