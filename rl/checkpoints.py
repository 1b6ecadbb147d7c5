"""Resume a trainer from its last whole checkpoint."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import PrinterCallback, TrainerCallback

from rinr_core.files import read_text, write_text
from rinr_core.schema import R

SEAL = "step.json"


def train_resumably(trainer: Any, kind: type[R], describe: Callable[[], R], finished: Callable[[R], bool]) -> None:
    """Train, with a checkpoint at every step.

    `describe` gives the record of the step just taken, and `finished` gets it once the checkpoint is whole and says
    whether to stop. Trainer's writes are not atomic, so the record, written last, is also the seal on them.
    """
    folder = Path(trainer.args.output_dir)

    class Seal(TrainerCallback):
        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            record = describe()
            write_text(folder / f"checkpoint-{state.global_step}" / SEAL, record.model_dump_json())
            control.should_training_stop |= finished(record)

    sealed = {}
    for checkpoint in folder.glob("checkpoint-*"):
        if (checkpoint / SEAL).exists():
            sealed[int(checkpoint.name.split("-")[1])] = checkpoint
        else:
            shutil.rmtree(checkpoint)
    last = sealed[max(sealed)] if sealed else None
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Seal)
    if last and (finished(kind.model_validate_json(read_text(last / SEAL))) or max(sealed) >= trainer.args.max_steps):
        trainer.model.load_adapter(last, "default", is_trainable=True)
    else:
        trainer.train(resume_from_checkpoint=last and str(last))
    trainer.model.zero_grad()
