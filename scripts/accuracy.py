#!/usr/bin/env python3
"""Holds bench and other clients against a scripted server that logs when it really wrote.

    cargo build --release --bins --examples
    scripts/accuracy.py --write docs/accuracy.md

Prints a Markdown table, which docs/accuracy.md explains. Exits with 1 if bench misses a target.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import hashlib
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

RELEASE = Path(__file__).resolve().parent.parent / "target" / "release"
PROMPT = "Say something."
OPEN_FILES = 4096
MOST_TTFT_ERROR_MS = 1.0
MOST_CPU_OF_BARE = 1.3
BEGIN, END = "<!-- accuracy:begin -->", "<!-- accuracy:end -->"


@dataclass(frozen=True)
class Load:
    streams: int
    rounds: int
    tokens: int
    ttft_s: float
    step_s: float
    open_files: int | None = None


START = Load(streams=1, rounds=1, tokens=2, ttft_s=0, step_s=0.001)
ONE = Load(streams=1, rounds=15, tokens=16, ttft_s=0.2, step_s=0.01)
MANY = Load(streams=256, rounds=1, tokens=256, ttft_s=0.2, step_s=0.02)
LONG = replace(MANY, rounds=8)
CROWD = Load(streams=2000, rounds=1, tokens=16, ttft_s=2, step_s=0.25, open_files=256)


@dataclass(frozen=True)
class Figures:
    """Medians over the replies."""

    replies: int
    ttft_s: float
    decode_tok_s: float


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


@dataclass(frozen=True)
class Trial:
    ttft_error_ms: float
    decode_error_percent: float
    replies: int
    cost: Cost


def limit_open_files(count: int) -> None:
    """Sets the soft limit, which processes started from now on inherit."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


@dataclass(frozen=True)
class Job:
    """One client's run, in a folder that is also its home."""

    program: str
    url: str
    load: Load
    folder: Path

    def run(self, *args: object) -> Cost:
        """Runs the client to its end, and charges it for every process of its group."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "HF_HUB_DISABLE_TELEMETRY": "1"}
        limit_open_files(self.load.open_files or OPEN_FILES)
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            began = time.monotonic()
            client = subprocess.Popen(
                [self.program, *map(str, args)],
                cwd=self.folder,
                env=env,
                stdout=out,
                stderr=err,
                process_group=0,
            )
            _, client.returncode, usage = os.wait4(client.pid, 0)
        limit_open_files(OPEN_FILES)
        wall_s, cpu_s = time.monotonic() - began, usage.ru_utime + usage.ru_stime
        with contextlib.suppress(ChildProcessError):
            while True:
                orphan = os.wait4(-client.pid, 0)[2]
                cpu_s += orphan.ru_utime + orphan.ru_stime
        if client.returncode:
            sys.exit(f"{self.program} failed:\n{self.read('stdout')[-2000:]}\n{self.read('stderr')[-2000:]}")
        return Cost(wall_s, cpu_s, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def write(self, name: str, content: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def tokenizer(self) -> Path:
        """A tokenizer of a few words, so that nothing is downloaded."""
        model = {"type": "WordLevel", "vocab": {"?": 0, "Say": 1, "something": 2, ".": 3}, "unk_token": "?"}
        tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
        self.write("tokenizer/tokenizer_config.json", json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
        return self.write("tokenizer/tokenizer.json", json.dumps(tokenizer)).parent


def medians(lines: str) -> Figures:
    replies: list[dict[str, Any]] = [json.loads(line) for line in lines.splitlines()]
    return Figures(len(replies), median(r["ttft_s"] for r in replies), median(r["decode_tok_s"] for r in replies))


def bench(job: Job) -> tuple[Figures, Cost]:
    load = job.load
    case = f'id = "say"\nprompt = "{PROMPT}"\nmax_tokens = {load.tokens}'
    job.write("work.toml", f"requests = {load.streams}\n[[case]]\n{case}\n")
    cost = job.run(
        *("run", "--arm", f"server={job.url}", "--workload", "work.toml", "--out", "run", "--warmup", 0),
        *("--rounds", load.rounds, "--concurrency", load.streams),
    )
    (cell,) = json.loads(job.read("run/summary.json"))["cells"]
    return Figures(cell["requests"] - cell["failed"], cell["ttft_s"], cell["decode_tok_s"] or 0), cost


def bare(job: Job) -> tuple[Figures, Cost]:
    cost = job.run(job.url, job.load.streams, job.load.rounds, job.load.tokens)
    return medians(job.read("stdout")), cost


def aiperf(job: Job) -> tuple[Figures, Cost]:
    load = job.load
    job.write("input.jsonl", json.dumps({"text": PROMPT}) + "\n")
    cost = job.run(
        *("profile", "--model", "scripted", "--url", job.url, "--endpoint-type", "chat", "--streaming"),
        *("--input-file", "input.jsonl", "--custom-dataset-type", "single_turn", "--tokenizer", job.tokenizer()),
        *("--concurrency", load.streams, "--request-count", load.streams * load.rounds, "--use-server-token-count"),
        *("--no-gpu-telemetry", "--no-server-metrics", "--ui-type", "none", "--artifact-dir", "run"),
    )
    report = json.loads(job.read("run/profile_export_aiperf.json"))
    # The two-token reply that times start-up may have no rate.
    ttft_ms, rate = report["time_to_first_token"]["p50"], report.get("output_token_throughput_per_user", {}).get("p50")
    return Figures(int(report["request_count"]["avg"]), ttft_ms / 1000, rate or 0), cost


def llama_benchy(job: Job) -> tuple[Figures, Cost]:
    load = job.load
    # It takes its prompts from a book, and downloads none that is in its cache.
    book = f"{job.url}/book"
    job.write(f".cache/llama-benchy/{hashlib.md5(book.encode()).hexdigest()}.txt", f"{PROMPT} " * 1000)
    cost = job.run(
        *("--base-url", f"{job.url}/v1", "--model", "scripted", "--tokenizer", job.tokenizer(), "--book-url", book),
        *("--pp", 8, "--tg", load.tokens, "--runs", load.rounds, "--concurrency", load.streams, "--no-warmup"),
        *("--no-adapt-prompt", "--skip-coherence", "--latency-mode", "none"),
        *("--format", "json", "--save-result", "run.json"),
    )
    (report,) = json.loads(job.read("run.json"))["benchmarks"]
    ttfts_ms, rates = report["e2e_ttft"]["values"], report["tg_req_throughput"]["values"]
    return Figures(len(ttfts_ms), median(ttfts_ms) / 1000, median(rates)), cost


CLIENTS: dict[str, Callable[[Job], tuple[Figures, Cost]]] = {
    "bench": bench,
    "bare": bare,
    "aiperf": aiperf,
    "llama-benchy": llama_benchy,
}


@contextlib.contextmanager
def serving(server: str, load: Load, log: Path) -> Iterator[str]:
    flags = ["--ttft", load.ttft_s, "--step", load.step_s, "--tokens", load.tokens, "--log", log]
    with subprocess.Popen([server, *map(str, flags)], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def trial(options: argparse.Namespace, tool: str, load: Load) -> Trial:
    with tempfile.TemporaryDirectory() as name, serving(options.server, load, Path(name) / "truth") as url:
        job = Job(vars(options)[tool.replace("-", "_")], url, load, Path(name))
        told, cost = CLIENTS[tool](job)
        truth = medians(job.read("truth"))
    if not told.replies == truth.replies == load.streams * load.rounds:
        sys.exit(f"{tool} reported {told.replies} replies and the server sent {truth.replies}, under {load}")
    decode_error = abs(told.decode_tok_s / truth.decode_tok_s - 1)
    result = Trial(1000 * (told.ttft_s - truth.ttft_s), 100 * decode_error, told.replies, cost)
    print(tool, load, result, file=sys.stderr)
    return result


def spread(values: list[float], digits: int, unit: str) -> str:
    middle = f"{median(values):.{digits}f}{unit}"
    return middle if len(values) == 1 else f"{middle} ({min(values):.{digits}f} to {max(values):.{digits}f})"


@dataclass(frozen=True)
class Column:
    """One tool's trials."""

    start: list[Trial]
    one: list[Trial]
    many: list[Trial]

    def ttft_error_ms(self) -> list[float]:
        return [it.ttft_error_ms for it in self.one]

    def cpu_us(self) -> list[float]:
        fixed_cpu_s = median(it.cost.cpu_s for it in self.start)
        return [1e6 * (it.cost.cpu_s - fixed_cpu_s) / (MANY.streams * MANY.tokens) for it in self.many]

    def cells(self) -> dict[str, str]:
        return {
            "TTFT error, one stream": spread(self.ttft_error_ms(), 2, " ms"),
            "TTFT error, 256 streams": spread([it.ttft_error_ms for it in self.many], 1, " ms"),
            "Decode error, 256 streams": spread([it.decode_error_percent for it in self.many], 3, "%"),
            "Client CPU a chunk": spread(self.cpu_us(), 1, " µs"),
            "Start-up and reporting": spread([it.cost.wall_s for it in self.start], 2, " s"),
        }


def measure(options: argparse.Namespace) -> dict[str, Column]:
    """The tools take turns, so that a drift of the machine falls on all alike."""
    columns = {tool: Column([], [], []) for tool in options.tools}
    for turn in range(options.repeat):
        for tool in reversed(options.tools) if turn % 2 else options.tools:
            column = columns[tool]
            for load, trials in ((START, column.start), (ONE, column.one), (MANY, column.many)):
                trials.append(trial(options, tool, load))
    return columns


def targets(columns: dict[str, Column]) -> list[tuple[str, bool]]:
    """Each target that these tools can show, as a sentence, and whether bench met it."""
    if "bench" not in columns:
        return []
    error_ms = median(columns["bench"].ttft_error_ms())
    sentence = (
        f"bench's TTFT error on one stream is {error_ms:.2f} ms; the target is {MOST_TTFT_ERROR_MS:g} ms or less."
    )
    found = [(sentence, abs(error_ms) <= MOST_TTFT_ERROR_MS)]
    if "bare" in columns:
        ratio = median(columns["bench"].cpu_us()) / median(columns["bare"].cpu_us())
        sentence = f"At 256 streams it uses {ratio:.2f} times the bare client's CPU; the target is {MOST_CPU_OF_BARE}."
        found.append((sentence, ratio <= MOST_CPU_OF_BARE))
    return found


def section(columns: dict[str, Column], repeat: int) -> str:
    cells = [column.cells() for column in columns.values()]
    lines = ["## Against the repository's server", "", f"| | {' | '.join(columns)} |", "|---|" + "---|" * len(cells)]
    lines += [f"| {row} | {' | '.join(column[row] for column in cells)} |" for row in cells[0]]
    machine = f"{os.cpu_count()} cores ({platform.system()}, {platform.machine()})"
    lines += ["", f"Each figure is the median and range of {repeat} trials. Client and server shared {machine}."]
    return "\n".join(lines + [sentence for sentence, _ in targets(columns)])


def write(page: Path, text: str) -> None:
    before, rest = page.read_text().split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n{text}\n{END}{rest.split(END)[1]}")


def scale(options: argparse.Namespace) -> None:
    for load in (MANY, LONG, CROWD):
        result = trial(options, "bench", load)
        limit = f", open-file limit {load.open_files}" if load.open_files else ""
        print(f"{load.streams} streams{limit}: {result.replies} replies, peak memory {result.cost.peak_mb:.0f} MB")


def program(name: str) -> str:
    """Clients run in a folder of their own, where a relative path would be lost."""
    return os.path.abspath(name) if os.sep in name else name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tools", nargs="+", choices=CLIENTS, default=["bench", "bare"])
    parser.add_argument("--repeat", type=int, default=7, help="trials of each load")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table between this page's markers")
    parser.add_argument("--scale", action="store_true", help="instead, measure bench's memory, and 2,000 streams")
    parser.add_argument("--server", default=str(RELEASE / "examples/scripted_server"), help="takes the same flags")
    parser.add_argument("--bench", type=program, default=str(RELEASE / "bench"))
    parser.add_argument("--bare", type=program, default=str(RELEASE / "examples/bare_client"))
    parser.add_argument("--aiperf", type=program, default="aiperf")
    parser.add_argument("--llama-benchy", type=program, default="llama-benchy")
    options = parser.parse_args()

    limit_open_files(OPEN_FILES)
    if sys.platform == "linux":
        # PR_SET_CHILD_SUBREAPER: aiperf's workers outlive it, and their CPU time would be lost.
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
    if options.scale:
        scale(options)
        return
    columns = measure(options)
    text = section(columns, options.repeat)
    print(text)
    if options.write:
        write(options.write, text)
    sys.exit(not all(met for _, met in targets(columns)))


if __name__ == "__main__":
    main()
