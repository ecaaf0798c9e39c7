import json
import shutil
import socket
from dataclasses import replace

import pytest
from PIL import Image

from eval import predict
from eval.benches.folder import FolderConfig
from eval.benches.marathon import MarathonConfig
from eval.benches.published import PublishedConfig
from eval.inputs import Input
from eval.record import RECORD, resume
from support import NANO, nano_pages, python
from ucr import Document, InputError, load_model, parse
from ucr.convert import jobs
from ucr.nano import pages as nano
from ucr.store.files import write_json, write_text

BENCH = MarathonConfig(style="prose", signs=True, documents=3, min_pages=1, max_pages=1)
RUN = {"model": "m", "model_sha256": "1", "prompt": {}, "decoding": {"dtype": "float32"}, "bench": {}}


def written(folder):
    """The Markdown and the raw output, without the time that it took."""
    return {
        path.stem: (path.read_text(), json.loads(path.with_suffix(".json").read_text())["pages"])
        for path in folder.glob("*.md")
    }


def test_only_predictions_that_fit_the_run_are_kept_and_none_is_lost(tmp_path):
    folder = tmp_path / "predictions"
    inputs = [Input(name, (tmp_path / f"{name}.png",)) for name in "ab"]

    def pending(run, inputs=inputs):
        names = [source.name for source in resume(folder, run, inputs)]
        for name in names:
            write_json(folder / f"{name}.json", Document(()).to_dict())
            write_text(folder / f"{name}.md", run["model_sha256"])
        return names

    for source in inputs:
        write_text(source.files[0], source.name)
    write_text(folder / "notes.md", "mine")
    assert pending(RUN, inputs[:1]) == ["a"]
    assert pending(RUN | {"model": "the same, moved"}) == ["b"]
    (folder / "a.md").unlink()  # killed between the two files
    assert pending(RUN) == ["a"]
    write_text(inputs[1].files[0], "another scan")
    assert pending(RUN) == ["b"]
    assert pending(RUN | {"decoding": {"dtype": "bfloat16"}}) == ["a", "b"]
    assert pending(RUN | {"model_sha256": "2"}, inputs[:1]) == ["a"]
    assert sorted(path.name for path in folder.iterdir()) == ["a.json", "a.md", "notes.md", RECORD]
    assert [(tmp_path / f"predictions.{n}/b.md").read_text() for n in (1, 2, 3)] == ["1"] * 3
    with pytest.raises(InputError, match=r"notes\.md is not a result of ucr"):
        pending(RUN, [Input("notes", inputs[0].files)])


@pytest.mark.slow
def test_page_by_page_reads_identical_pages_identically_in_one_page_of_cache(run, tmp_path):
    bench = replace(BENCH, documents=1, min_pages=2, max_pages=2, repeats=2)
    _, metrics = run(bench, model=str(NANO), page_by_page=True)
    first, second = written(tmp_path / "out/predictions")["marathon-000"][1]
    assert first["raw"] == second["raw"] and metrics["summary"]["text_edit"] < 0.1
    assert metrics["summary"]["peak_kv_bytes"] < 2 * 273 * (
        3 * 2 * 144 * 4
    )  # image tokens, and a row's bytes
    with pytest.raises(InputError, match=r"give bench\.repeats=2"):
        run(replace(bench, repeats=1), predictions=tmp_path / "out/predictions", out=tmp_path / "other")


def test_ranks_get_about_as_many_pages():
    jobs = [predict.Prediction(None, None, pages) for pages in (10, 300, 20, 150, 140)]
    assert [[job.pages for job in share] for share in predict.share(jobs, 2)] == [[300, 10], [150, 140, 20]]


@pytest.mark.slow
def test_resumed_and_on_two_ranks_equal_one_unbroken_run(run, tmp_path, monkeypatch):
    _, unbroken = run(BENCH, model=str(NANO), out=tmp_path / "unbroken")
    wanted = written(tmp_path / "unbroken/predictions")
    assert unbroken["run"]["prompt"]["several_pages"] == "Multi page parsing."
    assert unbroken["run"]["decoding"]["attention"]["rule"] == "srswa"

    decoded, write = [], jobs.write_document

    def killed_at_the_second(document, images, folder, stem, *rest, **options):
        decoded.append(stem[-1])
        if len(decoded) == 2:
            raise KeyboardInterrupt
        return write(document, images, folder, stem, *rest, **options)

    monkeypatch.setattr(jobs, "write_document", killed_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        run(BENCH, model=str(NANO))
    run(BENCH, model=str(NANO))
    assert (sorted(decoded), written(tmp_path / "out/predictions")) == (sorted(f"012{decoded[1]}"), wanted)

    changed = shutil.copytree(NANO, tmp_path / "changed")
    write_json(
        changed / "config.json", json.loads((NANO / "config.json").read_text()) | {"max_page_tokens": 9}
    )
    code, metrics = run(replace(BENCH, documents=1), model=str(changed))
    assert (code, metrics["summary"]["pages_incomplete"], list(written(tmp_path / "out/predictions"))) == (
        1, 1, ["marathon-000"],
    )  # fmt: skip
    assert written(tmp_path / "out/predictions.1") == wanted

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}"
    keys = "bench.min_pages=1 bench.max_pages=1 bench.style=prose bench.signs=true"
    keys += " device=cpu wandb.mode=disabled out=ranks"
    done = python(
        *launch.split(), "-m", "eval", *keys.split(), f"model={NANO}", cwd=tmp_path, GLOO_SOCKET_IFNAME="lo"
    )
    assert written(tmp_path / "ranks/predictions") == wanted
    assert "rank 1 has 1 of the documents" in done.stderr
    assert done.stdout.count("Report:") == 1


@pytest.mark.slow
def test_documents_without_images_or_with_damaged_ones_fail_alone(run, tmp_path):
    (page,) = nano_pages(1)
    text = {"category_type": "text_block", "order": 1, "page_id": 1, "text": page.blocks[1].text}
    pages = {"good": 2, "absent": 1, "damaged": 1}
    records = [
        {
            "page_info": {
                "image_path": f"{name}.pdf",
                "images_list": [f"images/{name}/{n}.png" for n in range(count)],
            }
        }
        | {"layout_dets": [text]}
        for name, count in pages.items()
    ]
    write_json(tmp_path / "MPDocBench.json", records)
    bench = PublishedConfig(name="mpdocbench", ground_truth=tmp_path)
    with pytest.raises(InputError, match=r"3 of 3 documents lack theirs.*bench\.images=DIR"):
        run(bench, model=str(NANO))
    for name in ("good/1.png", "damaged/0.png"):
        write_text(tmp_path / "images" / name, "no image")
    nano.render(page.blocks).save(tmp_path / "images/good/0.png")
    code, metrics = run(bench, model=str(NANO))
    assert (code, metrics["missing"]["documents"]) == (1, ["absent", "damaged"])
    assert metrics["documents"][0]["incomplete_pages"] == [2]
    assert metrics["summary"]["text_edit"] < 0.1


@pytest.mark.slow
def test_a_bench_gives_what_parsing_its_files_gives_whatever_the_reference(run, tmp_path):
    write_text(tmp_path / "own/scan.md", "Nothing like the page")
    nano.render(nano_pages(1)[0].blocks).save(tmp_path / "own/scan.png")
    run(FolderConfig(name="folder", ground_truth=tmp_path / "own"), model=str(NANO), blank_control=True)
    parse(tmp_path / "own/scan.png", load_model(NANO, device="cpu"), check=False).save(
        tmp_path / "parsed/scan", "official"
    )
    assert written(tmp_path / "out/predictions") == written(tmp_path / "parsed")
    assert written(tmp_path / "out/control")["blank"] != written(tmp_path / "parsed")["scan"]


def test_the_control_is_white_and_as_large_as_the_page(tmp_path):
    Image.new("RGB", (30, 20)).save(tmp_path / "a.png")
    pages = Input("blank", (tmp_path / "a.png",) * 2, blank=True).open()
    assert [(page.size, page.getcolors()) for page in pages] == [((30, 20), [(600, (255, 255, 255))])] * 2
