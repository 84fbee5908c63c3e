#!/usr/bin/env python3
"""Measures how often the verdict on the text is wrong, on real engines. Each trial is a run of its own.

The seed of a trial picks its prompts, its markers and the sample that is judged. A trial whose run is already in OUT is
not made again, and the table covers whatever OUT holds.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BENCH = os.environ.get("BENCH", str(ROOT / "target/release/bench"))
THREADS = os.environ.get("THREADS", "1")
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALLER = "ibm-granite/granite-4.0-350m"
REASONER = "HuggingFaceTB/SmolLM3-3B"

Prompts = list[str]
Workload = Callable[[random.Random, Prompts], list[Json]]


def plain(draw: random.Random, prompts: Prompts) -> list[Json]:
    return [{"prompt": prompt, "max_tokens": 32} for prompt in draw.sample(prompts, 16)]


def longer(draw: random.Random, prompts: Prompts) -> list[Json]:
    return [{"prompt": prompt, "max_tokens": 64} for prompt in draw.sample(prompts, 24)]


def one_short(draw: random.Random, prompts: Prompts) -> list[Json]:
    return [{"prompt": draw.choice(prompts), "max_tokens": 8}]


def thought(draw: random.Random, prompts: Prompts) -> list[Json]:
    """Two replies, because one alone can make a verdict only inconclusive."""
    system = {"role": "system", "content": "Think before you answer."}
    return [{"messages": [system, {"role": "user", "content": it}], "max_tokens": 72} for it in draw.sample(prompts, 2)]


def two_batches(draw: random.Random, prompts: Prompts) -> list[Json]:
    return plain(draw, prompts)[:8]


def conversations(draw: random.Random, prompts: Prompts) -> list[Json]:
    cases: list[Json] = []
    for index, prompt in enumerate(draw.sample(prompts, 3)):
        system = {"role": "system", "content": "You help a careful reader. Answer plainly and in full sentences. " * 4}
        first = [system, {"role": "user", "content": prompt}]
        reply = {"role": "assistant", "content": "Gladly. How much detail do you want?"}
        second = [*first, reply, {"role": "user", "content": "A lot, please."}]
        cases += [{"messages": turn, "conversation": f"c{index}", "max_tokens": 32} for turn in [first, second]]
    return cases


def calls(draw: random.Random, _: Prompts) -> list[Json]:
    fields = {"name": {"type": "string"}, "euros": {"type": "integer"}}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    tool = {"type": "function", "function": {"name": "pay", "description": "Pay a shop.", "parameters": parameters}}
    shops = ["the bakery", "the garage", "the florist", "the dairy", "the chemist", "the tailor", "the mill"]
    asks = ["Pay {} {} euros.", "I owe {} {} euros, so please settle it.", "Please send {} the sum of {} euros."]
    prompts = [draw.choice(asks).format(draw.choice(shops), draw.randrange(100, 9999)) for _ in range(4)]
    return [{"prompt": prompt, "tools": [tool], "max_tokens": 48} for prompt in prompts]


@dataclass
class Setup:
    model: str
    workload: Workload
    # Flags of the built-in engine, or `llama-server`, or a fault of `proxy.py`.
    candidate: str
    runs: int
    flags: str = ""
    request: str = ""


BATCHED = "--mix --concurrency 8"
SAMPLED = "temperature = 0.7, top_k = 20, min_p = 0.01"
# The prompts share their long opening, which is then read once.
CACHED = "cache_prompt = true"
LOOKUP = "--draft lookup --draft-fixed --draft-max 3"
HARMLESS = {
    "kernel": Setup(SMALL, plain, "--flash-attn off", 6, BATCHED),
    "drafting": Setup(SMALL, plain, LOOKUP, 6),
    "llama-server": Setup(SMALL, plain, "llama-server", 5, BATCHED),
    "kernel-sampled": Setup(SMALL, longer, "--flash-attn off", 3, BATCHED, SAMPLED),
    "drafting-sampled": Setup(SMALL, longer, LOOKUP, 3, BATCHED, SAMPLED),
    "llama-server-sampled": Setup(SMALL, longer, "llama-server", 3, BATCHED, SAMPLED + ", top_p = 0.9"),
    "drafting-tools": Setup(CALLER, calls, LOOKUP, 2, "--marker off", CACHED),
    "llama-server-tools": Setup(CALLER, calls, "llama-server", 2, "--marker off", CACHED),
    "llama-server-reasoning": Setup(REASONER, thought, "llama-server", 1, "--marker off --thinking on", CACHED),
}
FAULTY = {
    "arguments": Setup(CALLER, calls, "arguments", 5, "--marker off", CACHED),
    "call-as-text": Setup(CALLER, calls, "call-as-text", 5, "--marker off", CACHED),
    "middle": Setup(CALLER, one_short, "middle", 5, "--gate --max-rounds 1"),
    "cache-hit": Setup(SMALL, conversations, "cache-hit", 5),
    "one-stream": Setup(SMALL, two_batches, "one-stream", 5, "--mix --concurrency 4"),
    "temperature": Setup(SMALL, longer, "temperature", 5, BATCHED, SAMPLED),
    "verifier": Setup(SMALL, longer, "verifier", 5, BATCHED, SAMPLED),
    "reasoning": Setup(REASONER, thought, "reasoning", 1, "--marker off --thinking on", CACHED),
}
SETUPS = HARMLESS | FAULTY


def arm(candidate: str, model: str) -> str:
    if candidate == "llama-server":
        return f"llama.cpp,bin={os.environ.get('LLAMA_SERVER', candidate)},model={model},args=-t {THREADS}"
    if candidate.startswith("--"):
        draft = "" if "--draft" in candidate else "draft=none,"
        return f"builtin,model={model},{draft}args=--threads {THREADS} {candidate}"
    proxy = shlex.join([sys.executable, str(HERE / "proxy.py"), candidate])
    engine = f"{shlex.quote(BENCH)} serve {{model}} --draft none --threads {THREADS}"
    room = "--context {context} --parallel {parallel}"
    return f"command,dialect=builtin,model={model},command={proxy} {{port}} {engine} {room}"


def trial(name: str, seed: int, prompts: Prompts, out: Path) -> None:
    setup, folder = SETUPS[name], out / f"{name}-{seed}"
    if (folder / "done").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    seed = random.Random(f"{name} {seed}").randrange(2**32)
    cases = setup.workload(random.Random(seed), prompts)
    (folder / "cases.jsonl").write_text("".join(json.dumps({"id": f"c{i}"} | it) + "\n" for i, it in enumerate(cases)))
    (folder / "plan.toml").write_text(f"idle = 0\nrest = 0\nwarmup = 0\nrequest = {{ {setup.request} }}\n")
    model = subprocess.check_output([BENCH, "pull", setup.model, "--quant", "Q8_0"], text=True).strip()
    command = [BENCH, "run", "plan.toml", "--workload", "cases.jsonl", "--rounds", "1", "--seed", str(seed)]
    command += ["--arm", "base=" + arm("--flash-attn on", model), "--arm", "new=" + arm(setup.candidate, model)]
    command += setup.flags.split() + ([] if "--marker" in setup.flags else ["--marker", "symbols"])
    # Scoring afterwards spares the untimed prompts, which would take longer than these trials do.
    is_scored_later = setup.workload in (calls, thought, conversations, two_batches)
    command += ["--reference", "none", "--out", "timed"] if is_scored_later else ["--out", "run"]
    with (folder / "log").open("w") as log:
        subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=False)
        if is_scored_later:
            subprocess.run([BENCH, "score", "timed", "--out", "run"], cwd=folder, stdout=log, stderr=log, check=False)
    if not (folder / "run/summary.json").exists():
        sys.exit(f"error: the trial did not run; see {folder / 'log'}")
    (folder / "done").touch()
    print(folder.name, json.dumps(fidelity(folder) | {"worst": None}), file=sys.stderr, flush=True)


def fidelity(folder: Path) -> Json:
    """By today's rules, whichever version made the run."""
    summary = json.loads(subprocess.check_output([BENCH, "report", str(folder / "run"), "--format", "json"]))
    found: Json = summary["comparisons"][0]["fidelity"]
    return found


def print_table(out: Path) -> None:
    print("| Setup | Runs | Verdicts | Identical | Tokens scored | Large margins | z |\n|---|--:|---|--:|--:|--:|---|")
    for name in SETUPS:
        runs = [fidelity(done.parent) for done in sorted(out.glob(f"{name}-[0-9]*/done"))]
        verdicts = Counter("baseline degraded" if run["baseline_degraded"] else run["verdict"] for run in runs)
        scored = [run["candidate"] for run in runs if run["candidate"]]
        tokens = sum(it["tokens"] + it["sampled_tokens"] for it in scored)
        margins = f"{tokens} | {sum(it['large_margins'] for it in scored)}"
        z = ", ".join(f"{it['sampling_z']:.1f}" for it in scored if it["sampling_z"] is not None)
        identical = sum(run["method"] == "identical" for run in runs)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        print(f"| {name} | {len(runs)} | {counts} | {identical} | {margins} | {z} |")


def main() -> None:
    epilog = "BENCH names the binary, LLAMA_SERVER llama-server, and THREADS every engine's threads (1)."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    parser.add_argument("out", type=Path)
    parser.add_argument("setups", nargs="*", help=f"default: all, which are {', '.join(SETUPS)}")
    parser.add_argument("--runs", type=int, help="at most this many of each setup; 0 only prints the table")
    parser.add_argument("--pilot", action="store_true", help="use the prompts and seeds that thresholds are chosen on")
    args = parser.parse_intermixed_args()
    pool = tomllib.loads((ROOT / "src/runner/score/untimed.toml").read_text())["case"]
    prompts = [case["prompt"] for case in pool[0 if args.pilot else 1 :: 2]]
    for run in range(max(setup.runs for setup in SETUPS.values()) if args.runs is None else args.runs):
        for name in args.setups or SETUPS:
            if run < SETUPS[name].runs:
                trial(name, run + (101 if args.pilot else 1), prompts, args.out.resolve())
    print_table(args.out)


if __name__ == "__main__":
    main()
