#!/usr/bin/env python3
"""Measures the two tables of docs/replay.md.

    scripts/replay_trials.py misses MODEL.gguf       plants cache misses on llama-server and the built-in engine
    scripts/replay_trials.py scale MANIFEST.json     replays a set of agentperf-local's on a mock, and ten times that

Exits with 1 if bench misses a target.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
TRIALS = 20
TURNS = 4
CAUSES = ["client", "template", "engine"]
HARMLESS = ["appends", "replaces its last message", "speaks again", "sends a long result"]
MOST_MIB = 200
WORDS = re.findall("[a-z]+", (ROOT / "workloads" / "tasks" / "article.md").read_text())

# Like the templates of reasoning models, it drops the reasoning before the user's last message.
TEMPLATE = """\
{%- set state = namespace(last_user=0) -%}
{%- for message in messages -%}
{%- if message.role == 'user' -%}{%- set state.last_user = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{%- for message in messages -%}
{%- set text = message.content.split('</notes>')[-1] if loop.index0 < state.last_user else message.content -%}
{{- '<|im_start|>' + message.role + '\\n' + text + '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}
"""

Row = dict[str, Any]


def conversation(rng: random.Random, habit: str, at: int) -> list[Row]:
    """The requests of one conversation. `habit` is a cause to plant on turn `at`, or something harmless."""

    def said(role: str, words: int, opening: str = "") -> Row:
        return {"role": role, "content": opening + " ".join(rng.choices(WORDS, k=words))}

    rules = said("system", 60 if habit == "template" else 200)["content"]
    history, rows = [said("user", 20)], []
    for turn in range(1, TURNS + 1):
        hour = 10 if habit == "client" and turn >= at else 9
        messages = [{"role": "system", "content": f"The hour is {hour}. {rules}"}, *history]
        if habit == "replaces its last message":
            messages.append(said("user", 8, f"Turn {turn} of 100. "))
        if habit == "engine" and turn == at:
            # On a server with one slot, a side request takes the conversation's place.
            rows.append({"model": "m", "messages": [said("user", 10, "Give a title: ")]})
        rows.append({"model": "m", "messages": messages})
        is_eve = turn + 1 == at
        notes = said("", 10, "<notes>")["content"] + "</notes>" if habit == "template" else ""
        words = 40 if is_eve else 110 if habit == "template" else 60
        history.append(said("assistant", 8, notes))
        if is_eve and habit in ("template", "speaks again"):
            history.append(said("user", 20))
        else:
            history.append(said("tool", 300 if is_eve and habit == "sends a long result" else words))
    return rows


class Quiet(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def begin(self, status: int, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()


def hiding_counts(port: int) -> type[Quiet]:
    """A proxy that takes the count of cached tokens and the server's own times out of every reply."""

    class Proxy(Quiet):
        def do_POST(self) -> None:
            with contextlib.closing(http.client.HTTPConnection(HOST, port)) as upstream:
                upstream.request(self.command, self.path, self.body(), {"Content-Type": "application/json"})
                reply = upstream.getresponse()
                self.begin(reply.status, reply.headers.get("Content-Type", "text/plain"))
                for line in reply:
                    if line.startswith(b"data: {"):
                        event = json.loads(line[6:])
                        event.pop("timings", None)
                        (event.get("usage") or {}).pop("prompt_tokens_details", None)
                        line = f"data: {json.dumps(event)}\n".encode()
                    self.wfile.write(line)

        do_GET = do_POST

    return Proxy


class Mock(Quiet):
    def do_GET(self) -> None:
        self.begin(200 if self.path == "/v1/models" else 404, "application/json")
        self.wfile.write(b'{"data": [{"id": "mock"}]}')

    def do_POST(self) -> None:
        usage = {"prompt_tokens": len(self.body()) // 4, "completion_tokens": 2}
        choice = {"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}
        self.begin(200, "text/event-stream")
        self.wfile.write(f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n".encode())


@contextlib.contextmanager
def serving(handler: type[Quiet]) -> Iterator[int]:
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextlib.contextmanager
def engine(command: list[str]) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    address = ["--host", HOST, "--port", str(port)]
    with subprocess.Popen(command + address, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_up(port):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} did not start")
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def is_up(port: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def replay(bench: str, ports: list[int], workload: Path, out: Path, *flags: str) -> tuple[list[Row], float, float]:
    """The cells of one round, and the seconds of processor time and the peak MiB that bench took."""
    arms = [f"--arm=arm{number}=http://{HOST}:{port}" for number, port in enumerate(ports)]
    command = [bench, "run", *arms, f"--workload={workload}", "--rounds=1", f"--out={out}", *flags]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return json.loads((out / "summary.json").read_text())["cells"], usage.ru_utime + usage.ru_stime, mib


def misses(args: argparse.Namespace, folder: Path) -> bool:
    rng = random.Random(args.seed)
    plan = [
        (habits[trial % len(habits)], rng.randint(3, TURNS)) for habits in (CAUSES, HARMLESS) for trial in range(TRIALS)
    ]
    log, template = folder / "planted.jsonl", folder / "template.jinja"
    log.write_text("".join(json.dumps(row) + "\n" for habit, at in plan for row in conversation(rng, habit, at)))
    template.write_text(TEMPLATE)
    threads = ["--threads", str(args.threads), "--parallel", "1"]
    commands = {
        "llama-server": ["llama-server", "-m", args.file, "--chat-template-file", str(template), "--cache-ram", "0"],
        "builtin": [args.bench, "serve", args.file, "--chat-template", str(template), "--draft", "none"],
    }
    holds = True
    print("| Engine | Judged by | Right turn and cause | False blame |\n|---|---|---|---|")
    for name in args.engine or commands:
        with engine(commands[name] + threads) as direct, serving(hiding_counts(direct)) as hidden:
            for method in args.by or ["count", "clock"]:
                port = direct if method == "count" else hidden
                cells, _, _ = replay(args.bench, [port], log, folder / f"{name}-{method}", "--max-tokens=2")
                found: list[list[tuple[int, str]]] = [[] for _ in plan]
                for cell in (cell for cell in cells if cell["cache_miss"]):
                    found[int(cell["conversation"]) - 1].append((cell["turn"], cell["cache_miss"]))
                right = sum(blames == [(at, cause)] for (cause, at), blames in zip(plan[:TRIALS], found))
                false = sum(bool(blames) for blames in found[TRIALS:])
                print(f"| {name} | {method} | {right} of {TRIALS} | {false} of {TRIALS} |", flush=True)
                holds &= right >= TRIALS - 1 and false == 0
    return holds


def scale(args: argparse.Namespace, folder: Path) -> bool:
    manifest, larger = Path(args.file), folder / "larger.jsonl"
    with larger.open("w") as out:
        # Each copy has texts of its own, and no names for its conversations, so bench must find those itself.
        for copy in range(10):
            for task in json.loads(manifest.read_text())["tasks"]:
                for row in map(json.loads, (manifest.parent / task["trace"]).read_text().splitlines()):
                    messages = [{**it, "content": f"{copy} {it.get('content') or ''}"} for it in row["messages"]]
                    out.write(json.dumps({"model": "m", "messages": messages, "tools": row["tools"]}) + "\n")
    figures = []
    print("| Turns | Conversations | Processor time | Peak memory |\n|---|---|---|---|")
    with serving(Mock) as first, serving(Mock) as second:
        for workload in (manifest, larger):
            cells, seconds, mib = replay(args.bench, [first, second], workload, folder / f"run-{workload.stem}")
            conversations = len({cell.get("conversation") for cell in cells})
            print(f"| {len(cells) // 2:,} | {conversations} | {seconds:.1f} s | {mib:.0f} MiB |", flush=True)
            figures.append((seconds, mib))
    (seconds, mib), (more_seconds, more_mib) = figures
    return mib < MOST_MIB and more_mib <= 10 * mib and more_seconds <= 10 * seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["misses", "scale"])
    parser.add_argument("file")
    parser.add_argument("--bench", default=str(ROOT / "target" / "release" / "bench"))
    parser.add_argument("--engine", action="append", choices=["llama-server", "builtin"])
    parser.add_argument("--by", action="append", choices=["count", "clock"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the logs and the runs in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.out or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        return 0 if (misses if args.table == "misses" else scale)(args, folder) else 1


if __name__ == "__main__":
    sys.exit(main())
