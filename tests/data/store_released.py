"""Store one of every format, as `released.tar.xz` holds them. With the release and its tests/ on PYTHONPATH:

cd EMPTY_FOLDER
python CHECKOUT/tests/data/store_released.py && tar cJf CHECKOUT/tests/data/released.tar.xz *
"""

import json
import runpy
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from PIL import Image
from ucr.engine.journal import Journal

from model.small_models import byte_tokenizer
from train import loop
from ucr.model.loading import load_model, save_model

TRAIN = (
    "train +exp=smoke data=data split=pages trainer.engine=torch trainer.rows_per_step=1 "
    "trainer.row_tokens=1000 trainer.save_every=1 wandb.mode=disabled"
)
EVAL = "eval bench.style=prose bench.documents=1 bench.min_pages=3 bench.max_pages=3 wandb.mode=disabled"
PARSE = "ucr parse book.tiff --model finished/model --chunk-pages 1"
COMMANDS = {
    "data": "data_synth +recipe=smoke pages=4 workers=0",
    "finished": f"{TRAIN} model=base trainer.max_steps=2 export=true",
    # It gains routers and a token, which later releases treat in another way.
    "unbroken": f"{TRAIN} model=plain lora.rank=1 trainer.max_steps=4",
    "stopped": f"{TRAIN} model=plain lora.rank=1 trainer.max_steps=4",
    "scores": f"{EVAL} model=finished/model",
    "comparison": "eval compare=[scores,scores]",
    "parsed": f"{PARSE} --boxes",
    "partly": PARSE,
    "labelled": "data_synth +recipe=label inputs=blank.png workers=0",
    "sweep": "train -m +sweep=smoke model=base data=data wandb.mode=disabled sweep.trial=srswa-seed0",
}


def run(name):
    module, *arguments = COMMANDS[name].split()
    sys.argv = [module, *arguments, f"--out={name}" if module == "ucr" else f"out={name}"]
    with suppress(SystemExit, KeyboardInterrupt):
        runpy.run_module(module, run_name="__main__")


def stopping(function, calls):
    """The function, until its user presses Ctrl-C."""
    left = iter(range(calls))

    def stopped(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return function(*arguments)

    return stopped


if __name__ == "__main__":
    model = load_model(Path(__file__).with_name("tiny"))
    model.reconfigure(replace(model.config, max_page_tokens=12))
    save_model(model, Path("base"))
    decoder = replace(model.config.decoder, vocab_size=259, page_token=None)
    config = replace(model.config, decoder=decoder, dialect="unlimited-1", multi_page_instruction=None)
    save_model(type(model)(config, byte_tokenizer(["<bos>", "<eos>", "<image>"]), None), Path("plain"))
    Image.new("RGB", (64, 64), "white").save("blank.png")
    for name in COMMANDS:
        if name == "parsed":
            shutil.copy("scores/documents/marathon-000.tiff", "book.tiff")
        take_step = stopping(loop.take_step, 2 if name == "stopped" else 9)
        add = stopping(Journal.add, 2 if name == "partly" else 9)
        with patch.object(loop, "take_step", take_step), patch.object(Journal, "add", add):
            run(name)
    # These are large or name this machine's folders, and nothing reads them back.
    unread = ["outputs", "unbroken/checkpoints", "unbroken/model", "unbroken/loss.png", "sweep/.hydra"]
    unread += ["sweep/*/log.txt", "sweep/*/eval/*/suite", "sweep/*/eval/*/report.html"]
    for path in [path for pattern in unread for path in Path().glob(pattern)]:
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=2))
