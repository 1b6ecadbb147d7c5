"""Versions side by side on one local engine."""

import asyncio

from rinr.config import load_config
from rinr.serving.models import models_of
from rinr_core.models.protocols import Sampling
from rinr_core.records import Message
from tests.models import save_random_adapter


def test_each_conversation_gets_its_own_weights_and_hears_its_own_reply(tiny, tmp_path):
    with models_of(load_config(None, {"model.name": str(tiny), "model.dtype": "float32"}), {}, tmp_path) as models:
        save_random_adapter(models.source, adapter := tmp_path / "adapter")

        async def reply(number, weights):
            chat, _ = models.chat(weights, (heard := []).append)
            said = await chat.reply([Message(role="user", text=f"item {number}")], Sampling(6, 0, 0), {})
            assert len(heard) == said.generated and said.text.startswith(heard[-1])
            return chat.tokens.ids

        async def both_ways(asked):
            alone = [await reply(*one) for one in asked]
            replies = [asyncio.create_task(reply(*one)) for one in (*asked, (9, None), (9, adapter))]
            await asyncio.sleep(0)
            replies.pop().cancel(), replies.pop().cancel()
            return alone, await asyncio.gather(*replies)

        alone, together = asyncio.run(both_ways([(n, weights) for n in range(4) for weights in (None, adapter)]))
    assert alone == together and alone[0] != alone[1]
