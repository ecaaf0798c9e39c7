import time

from PIL import Image

from support import nano_pages
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.nano import pages as nano


def page_images(count):
    return [nano.render(page.blocks).convert("RGB") for page in nano_pages(count)]


def local_text(model, images, **fields):
    """What the engine writes without a server."""
    sizes, draws = [image.size for image in images], [image.copy for image in images]
    request = Request(
        prompt=model.prompt(sizes), images=draws, pages=len(sizes), pages_in_prompt=len(sizes), **fields
    )
    (generation,) = Engine(model).generate([request])
    return model.detokenize(generation.trunk.tokens)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


BLANK = Image.new("RGB", (8, 8), "white")
