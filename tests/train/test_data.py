"""Which pages a run takes from its data sets, and from where."""

import json
from functools import partial
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest

from data_synth import pack
from runs import SMALL, assert_same_run, configure, interrupted, train
from sets import books, join_sets, make_set, pages_of, released_sets, shaded, shades_by_split
from support import TINY, random_nano
from train.data import TrainingData
from train.validation import Validation
from ucr import InputError, read_dataset

FAST = [f"model={TINY}", "attention=keep", "trainer.engine=torch", "trainer.row_tokens=1500"]


def shades(samples, indices=None):
    read = (samples.read(index) for index in (range(len(samples)) if indices is None else indices))
    return {image.getpixel((0, 0))[0] for sample in read for image in samples.images(sample)}


def trained_and_evaluated(tmp_path, *keys):
    config = configure(*SMALL, f"out={tmp_path}/run", "eval.every=1", "eval.samples=99", *keys)
    data, model = TrainingData(config, config.sources), random_nano("rswa")
    evaluated = [shades(samples, [index]) for samples, index in Validation(model, config, data)._chosen]
    return set().union(*(shades(samples) for samples, _ in data.samples(model))), set().union(*evaluated)


@pytest.mark.parametrize("split", ["train", "pages"])
def test_no_set_trains_on_what_another_holds_out(tmp_path, split):
    old = released_sets(tmp_path)[0]
    new = make_set(tmp_path / "new", [shaded(n, f"other{n}") for n in range(20)])
    held_out = shades_by_split(old)["eval"] | shades_by_split(new)["eval"]
    found = trained_and_evaluated(tmp_path, f"data=[{old},{new}]", f"split={split}")
    assert found == (set(range(20)) - held_out, held_out)


def test_a_version_2_set_that_leaks_and_a_set_for_evaluation_are_kept_apart(tmp_path):
    leaking = released_sets(tmp_path)[2]
    held_out = shades_by_split(leaking)["eval"]
    assert trained_and_evaluated(tmp_path, f"data={leaking}") == (set(range(12)) - held_out, held_out)
    own, other = (make_set(tmp_path / str(n), books(n, 2), eval_share=0) for n in (0, 3))
    assert trained_and_evaluated(tmp_path, f"data={own}", f"eval.data={other}") == (set(range(6)), {6, 7, 8})
    assert trained_and_evaluated(tmp_path, f"data={own}", f"eval.data={own}")[1] == set(range(6))


def test_pages_that_disagree_are_trained_on_only_by_request(tmp_path, caplog):
    caplog.set_level("INFO")
    rows = [shaded(n, f"d{n}", tags=["disagrees"] * (n > 1)) for n in range(5)]
    keys = f"data={make_set(tmp_path / 'set', rows, eval_share=0)}", "split=pages"
    assert trained_and_evaluated(tmp_path, *keys)[0] == {0, 1} and "3 pages are left out" in caplog.text
    assert trained_and_evaluated(tmp_path, *keys, "keep_disagreeing=true")[0] == set(range(5))
    with pytest.raises(InputError, match="keep_disagreeing=true"):
        trained_and_evaluated(tmp_path, f"data={make_set(tmp_path / 'none', rows[2:])}")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folders `tmp_path/hub/REVISION` as acme/pages, and lists the requests."""
    requests = []

    def commit(name):
        return sha1(name.encode()).hexdigest()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(path := unquote(urlsplit(self.path).path))
            kind, revision, name = [*path.partition("acme/pages/")[2].split("/", 2), "", ""][:3]
            found = [x for x in tmp_path.glob("hub/*") if (revision or "main") in (x.name, commit(x.name))]
            if "acme/pages" not in path or not found:
                return self.send_error(404)
            files = {
                x.relative_to(found[0]).as_posix(): x.read_bytes()
                for x in found[0].rglob("*.*")
                if x.is_file()
            }
            listing = [
                {"type": "file", "path": x, "size": len(y), "oid": sha1(y).hexdigest()}
                for x, y in files.items()
            ]
            info = {
                "id": "acme/pages",
                "sha": commit(found[0].name),
                "siblings": [{"rfilename": x} for x in files],
            }
            body = (
                files[name] if kind == "resolve" else json.dumps(listing if kind == "tree" else info).encode()
            )
            self.send_response(200)
            headers = {
                "Content-Length": len(body),
                "ETag": sha1(body).hexdigest(),
                "X-Repo-Commit": info["sha"],
            }
            for key, value in headers.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = {
            "endpoint": f"http://127.0.0.1:{server.server_port}",
            "cache_dir": tmp_path / "cache",
            "token": False,
        }
        monkeypatch.setattr(
            huggingface_hub, "snapshot_download", partial(huggingface_hub.snapshot_download, **options)
        )
        monkeypatch.chdir(tmp_path)
        yield requests
        server.shutdown()


@pytest.mark.slow
def test_a_run_reads_a_hub_id_at_a_revision_and_resumes_from_the_cache(hub, tmp_path):
    joined = join_sets(make_set(tmp_path / "source", books()), tmp_path / "hub/unpacked")
    pack.run(pack.Settings(inputs=joined, out=tmp_path / "hub/v1"))
    make_set(tmp_path / "hub/main", books(50))
    unbroken = train("unbroken", *FAST, f"data={joined}")
    interrupted("run", *FAST, "data=acme/pages@v1", "trainer.save_every=1", at_step=2)
    hub.clear()
    assert_same_run(train("run", *FAST, "data=acme/pages@v1"), unbroken, 0)
    assert not hub

    next(tmp_path.glob("cache/*/snapshots/*/pages/*")).unlink()  # as after an interrupted download
    assert pages_of("acme/pages@v1") == pages_of(joined)
    assert pages_of(join_sets(Path("acme/pages"), tmp_path / "mine"))[0].number == 3
    for name, message in {"acme/pages@unpacked": r"\+recipe=pack", "acme/pages@v9": "the revision"}.items():
        with pytest.raises(InputError, match=message):
            read_dataset(name)
    hub.clear()
    for typo in ("data/pages", "source/pagez"):
        with pytest.raises(InputError, match="no data set here"):
            read_dataset(typo)
    assert not hub
