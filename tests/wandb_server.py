"""As much of a W&B server, on 127.0.0.1, as its client needs for runs, `wandb sweep` and `wandb agent`."""

import gzip
import json
import os
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from unittest.mock import patch

import pytest

PROJECT = {"id": "1", "name": "ucr", "entity": {"id": "1", "name": "team"}}


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.sweep = None  # its YAML
        self.draws = []  # that are still to be handed out
        self.runs = defaultdict(lambda: {"history": {}, "config": {}, "exitcode": None})

    def variables(self, home):
        """Those that keep the client to this server, and its files in `home`."""
        folders = dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(home))
        return folders | {
            "WANDB_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
            "NETRC": str(home / "netrc"),
            "NO_PROXY": "127.0.0.1",
        }

    def rows(self, run):
        return [row for _, row in sorted(self.runs[run]["history"].items())]

    def answer(self, query, given):
        if "upsertSweep" in query:
            self.sweep = given["config"]
            return {"upsertSweep": {"sweep": {"name": "search", "project": PROJECT}}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            commands = []
            if self.draws and not json.loads(given["runState"]):
                run, values = self.draws.pop(0)
                arguments = {key: {"value": value} for key, value in values.items()}
                commands.append({"type": "run", "run_id": run, "program": "ucr", "args": arguments})
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        if "upsertBucket" in query:
            run = self.runs[given["name"]]
            run |= {key: x for key, x in given.items() if x is not None and key != "config"}
            run["config"] |= {k: x["value"] for k, x in json.loads(given.get("config") or "{}").items()}
            project = {"name": run.get("project", "ucr"), "entity": {"name": run.get("entity") or "team"}}
            bucket = {"id": given["name"], "name": given["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run["history"])}}}
        if "createRunFiles" in query:
            url = f"http://127.0.0.1:{self.server_port}/upload"
            files = [{"name": name, "uploadUrl": url} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "historyTail" in query:
            return {"model": PROJECT | {"bucket": self._resumed(given["name"])}}
        if "sweep(" in query:
            return {"project": {"sweep": {"name": "search", "config": self.sweep, "runs": {"edges": []}}}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "team", "username": "team", "teams": {"edges": []}}}
        return {}

    def _resumed(self, run):
        if run not in self.runs:
            return None
        rows = self.rows(run)
        return {
            "id": run,
            "name": run,
            "config": "{}",
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": "{}",
            "eventsTail": "[]",
            "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]),
            "historyLineCount": len(rows),
            "eventsLineCount": 0,
            "logLineCount": 0,
        }

    def receive(self, name, stream):
        run = self.runs[name]
        if history := (stream.get("files") or {}).get("wandb-history.jsonl"):
            run["history"] |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
        if stream.get("complete"):
            run["exitcode"] = stream.get("exitcode", 0)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, answer = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.path.endswith("/graphql"):
            request = json.loads(body)
            answer = {"data": self.server.answer(request["query"], request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            self.server.receive(self.path.split("/")[-2], json.loads(body))
        text = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server(tmp_path):
    """For W&B's client in this process, which reads the environment once until it is torn down."""
    wandb = pytest.importorskip("wandb")
    wandb.teardown()
    with serving() as server, patch.dict(os.environ, server.variables(tmp_path)):
        yield server
        wandb.teardown()
