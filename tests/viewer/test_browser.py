"""The page in Chromium, with a real pointer and keyboard."""

import re
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
from PIL import Image

import ucr
from support import NANO, nano_pages, random_nano
from ucr.document import Pages
from ucr.model.modes import in_mode
from ucr.nano import pages as nano
from ucr.viewer import page as viewer
from ucr.viewer.weights import IMAGE_KEYS, weigh

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
BOXES = "all => all.map(x => [Number(x.dataset.key), x.getBoundingClientRect().toJSON()])"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@contextmanager
def opened(browser, folder, data, title="title"):
    """The page must raise no error, break no rule of its policy, and fetch nothing."""
    (file := folder / "page.html").write_text(viewer.render(data, title), encoding="utf-8")
    with browser.new_page() as tab:
        errors, requests = [], []
        tab.on("pageerror", lambda error: errors.append(error.message))
        tab.on("console", lambda message: errors.append(message.text))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(file.as_uri())
        yield tab, errors
    assert not errors and [url for url in requests if not url.startswith("data:")] == [file.as_uri()]


def inspected(model, images, tokens):
    """The page's data, and the transcript and weights from which it was made."""
    found = []

    def keep(decoder, transcript):
        found.extend([transcript, *weigh(decoder, transcript)])
        return found[1:]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(viewer, "weigh", keep)
        return viewer.inspect_pages(model, Pages.of(images), tokens).data, *found


@pytest.fixture(scope="module")
def two_pages():
    model = ucr.load_model(NANO)
    model.switch_attention(replace(model.config.decoder.attention, top_k=6))
    return inspected(model, [nano.render(page.blocks) for page in nano_pages(2)], 40)


def keys_of(tab, selector):
    return {key for key, _ in tab.eval_on_selector_all(selector, BOXES)}


def percents(tab, selector):
    return [
        float(x) / 100 for x in re.findall(r"([\d.]+)%", " ".join(tab.locator(selector).all_text_contents()))
    ]


def image_keys(transcript):
    return [index for index, token in enumerate(transcript.prompt.tokens) if token == 2]


def assert_on_their_cells(tab, figure, cells):
    """The red squares, in the window's pixels, against the picture under them."""
    within = f"figure:nth-child({figure})"
    picture = tab.eval_on_selector(f"{within} image", "x => x.getBoundingClientRect().toJSON()")
    squares = tab.eval_on_selector_all(f"{within} .heat", BOXES)
    for key, box in squares:
        across = [(box[side] - picture["x"]) / picture["width"] for side in ("left", "right")]
        down = [(box[side] - picture["y"]) / picture["height"] for side in ("top", "bottom")]
        assert (across[0], down[0], across[1], down[1]) == pytest.approx(cells[key].area, abs=2e-3)
    assert squares


def test_pointing_at_a_token_shows_its_blocks_and_attention_by_layer(browser, tmp_path, two_pages):
    data, transcript, weights = two_pages
    keys, count = image_keys(transcript), len(transcript.prompt.cells[0])
    with opened(browser, tmp_path, data) as (tab, _):
        for page, step in enumerate([15, len(transcript.steps) - 3]):
            cells = dict(zip(keys[page * count :], transcript.prompt.cells[page], strict=False))
            tab.hover(f"#step-{step}")
            for layer in (0, 2, 3):
                tab.select_option("#layer", str(layer))
                assert tab.text_content("figcaption") == f"Page {page + 1}, global view"
                selected = weights.blocks[step] if layer == 3 else weights.blocks[step, layer]
                starts = {x for x in selected.flatten().tolist() if cells.keys() & range(x, x + 16)}
                assert keys_of(tab, ".block") == starts and starts
                assert keys_of(tab, ".heat") == cells.keys() & weights.keys[step, layer, :IMAGE_KEYS].tolist()
                assert_on_their_cells(tab, 1, cells)
                assert percents(tab, "#kinds") == pytest.approx(weights.kinds[step, layer].tolist(), abs=6e-4)
                assert percents(tab, "#pages") == pytest.approx(weights.pages[step, layer].tolist(), abs=6e-4)
                if layer < 3:
                    read = {key for start in starts for key in range(start, start + 16)}
                    read |= {key for span in weights.ranges[step].tolist() for key in range(*span)}
                    assert keys_of(tab, '.veil[style="fill-opacity: 0;"]') == read & cells.keys()
                    best = float(weights.block_shares[step, layer].max())
                    assert max(percents(tab, ".share"), default=0) == pytest.approx(best, abs=6e-4)


def test_pinning_and_the_keyboard(browser, tmp_path, two_pages):
    with opened(browser, tmp_path, two_pages[0]) as (tab, _):

        def after(*keys):
            for key in keys:
                tab.keyboard.press(key)
            return tab.get_attribute('[aria-selected="true"]', "id"), tab.input_value("#layer")

        assert after("ArrowLeft", "ArrowRight", "ArrowRight", "ArrowUp") == ("step-2", "2")
        assert after("End", "ArrowDown", "ArrowDown") == (f"step-{len(two_pages[1].steps) - 1}", "0")
        tab.click("#step-9")
        tab.hover("#step-20")
        tab.click("#chart > div:nth-child(2)")
        tab.click("#pages button:last-child")
        assert after() == ("step-9", "1") and tab.text_content("figcaption").startswith("Page 2")
        after("Escape")
        tab.hover("#step-20")
        assert after()[0] == "step-20" and tab.text_content("figcaption").startswith("Page 1")
        tab.focus("#output")
        after("Enter")
        tab.hover("#step-5")
        assert after()[0] == "step-20"


def test_tiles_and_padding_without_a_sieve(browser, tmp_path):
    model = in_mode(random_nano("rswa"), "gundam")
    data, transcript, _ = inspected(model, [Image.effect_noise((320, 160), 90)], 4)
    with opened(browser, tmp_path, data) as (tab, _):
        assert tab.locator("figcaption").all_text_contents() == ["Page 1, tiles", "Page 1, global view"]
        cells = dict(zip(image_keys(transcript), transcript.prompt.cells[0], strict=True))
        assert keys_of(tab, '.veil[style="fill-opacity: 0;"]') == cells.keys() and not keys_of(tab, ".block")
        for figure in (1, 2):
            assert_on_their_cells(tab, figure, cells)


def test_output_stays_text_and_no_other_script_runs(browser, tmp_path, two_pages):
    markup = "</script><!--<script>document.title = 'run'</script><img src=x onerror=\"throw 1\">\u2028&amp;"
    (sequence,) = two_pages[0]["sequences"]
    data = two_pages[0] | {"sequences": [sequence | {"texts": [markup] * len(sequence["texts"])}]}
    with opened(browser, tmp_path, data, title=markup + "\udcff") as (tab, errors):
        assert tab.text_content("#step-3") == markup and tab.text_content("h1").startswith(markup)
        assert tab.locator("img").count() == 0 and tab.locator("script").count() == 2
        with tab.expect_console_message():
            tab.evaluate(
                "document.body.append(Object.assign(document.createElement('script'), {text: 'x = 1'}))"
            )
        assert tab.evaluate("typeof x") == "undefined" and "Content Security Policy" in errors.pop()
