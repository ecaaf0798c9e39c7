"""Work for the tests of jobs. Workers import it, so it imports little."""

import os
import signal
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from data_synth.rows import Dropped, page_row
from ucr.document import Block
from ucr.errors import InputError


class Unit(NamedTuple):
    """Its file's text is its document. Some texts make it fail, always or the first time."""

    path: Path
    log: str  # a file with a line for each time that a unit was started


def write_units(folder, *texts):
    folder.mkdir(exist_ok=True)
    for index, text in enumerate(texts):
        (folder / f"{index}.txt").write_text(text)
    return [Unit(folder / f"{index}.txt", str(folder / "log")) for index in range(len(texts))]


def started(folder):
    return (folder / "log").read_text().split()


def work(unit):
    text, log = unit.path.read_text(), Path(unit.log)
    with log.open("a") as file:
        print(text, file=file)
    is_first = started(log.parent).count(text) == 1
    if text == "kill" or (text == "kill-once" and is_first):
        os.kill(os.getpid(), signal.SIGKILL)
    if text == "kill-task-once" and is_first:
        os.kill(os.getppid(), signal.SIGKILL)
    if text == "refuse-once" and is_first:
        raise InputError("the labeller cannot be loaded")
    if text == "fail-once" and is_first:
        yield Dropped(unit.path.name, "not labelled", failed=True)
        return
    if text == "figure":
        yield (figure := unit.path.with_name("figure"))
        text = figure.read_text()
    for number in (1, 2):
        image = Image.frombytes("L", (16, 1), f"{number}{text}".encode().ljust(16))
        source = f"{unit.path.name}#page={number}"
        yield page_row(image, [Block("text", text)], source, "test", document=text, number=number)


def crashed(unit):
    return [Dropped(unit.path.name, "crashed", failed=True)]
