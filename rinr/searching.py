"""The search of a run, put together from its inputs."""

from functools import lru_cache

from harness_evolution.bounds import Bounds, estimated_tokens
from harness_evolution.demonstrations import release
from harness_evolution.embedded import EmbeddedReflector
from harness_evolution.feedback import Listener
from harness_evolution.model_reflector import ModelReflector
from harness_evolution.search import Approver, Search
from rinr.inputs import Inputs
from rinr_core.journal import Journal
from tasks_harbor.splits import tasks_in
from tasks_harbor.trials import TrialRunner


def search_of(inputs: Inputs, runner: TrialRunner, journal: Journal, approve: Approver) -> Search:
    config, splits, endpoints, model = inputs.config, inputs.splits, inputs.endpoints, inputs.model
    settings, train = config.evolve, tasks_in(splits.train)
    if (policy := endpoints.get("policy")) and "batch" not in settings.model_fields_set:
        settings = settings.model_copy(update={"batch": max(settings.batch, policy.settings.at_once // 2)})
    bounds = Bounds(
        train,
        release(splits.train, settings.demonstrations, config.seed),
        [tool.usage for tool in inputs.grounds.all_tools(train).values()],
        settings.harness_tokens,
        lru_cache(maxsize=1024)(lambda text: len(model.format.encode(text))) if model else estimated_tokens,
        config.redact,
    )
    reflector, interpreter = endpoints.get("reflector"), endpoints.get("interpreter")
    return Search(
        settings,
        ModelReflector(reflector, config.reflector.max_chars) if reflector else EmbeddedReflector(),
        bounds,
        splits.train,
        splits.dev,
        runner,
        inputs.store,
        journal,
        config.seed,
        Listener(endpoints.get("simulator"), interpreter, settings.dialogues) if interpreter else None,
        approve if settings.approve else None,
    )
