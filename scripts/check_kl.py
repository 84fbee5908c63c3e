#!/usr/bin/env python3
"""Holds `fidelity.candidate.kl` against llama-perplexity's divergence on the same tokens.

Usage: check_kl.py REFERENCE.gguf OTHER.gguf...    (with `bench` and `llama-perplexity` on the PATH)

llama-perplexity scores the second half of a window. So each prompt here fills half a window, the reference's reply fills
the rest, and the two together are given to it as one text.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from itertools import islice
from pathlib import Path

WINDOW = 128
PORT = 18741
TOLERANCE = 0.15
ROOT = Path(__file__).resolve().parent.parent
SOURCES = ["article.md", "notice.fixed.txt", "agent_retries.md", "rate_limit.py.txt"]


def run(*argv: str | Path) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def count_tokens(text: str) -> int:
    body = json.dumps({"content": text, "add_special": True}).encode()
    with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/tokenize", body) as answer:
        return len(json.load(answer)["tokens"])


def prompts(model: str) -> list[str]:
    """Beginnings of the tasks' documents that are one token longer than half a window."""
    found: list[str] = []
    with subprocess.Popen(["bench", "serve", model, "--port", str(PORT), "--draft", "none"]) as server:
        try:
            while subprocess.run(
                ["curl", "-sf", f"127.0.0.1:{PORT}/health"], capture_output=True, check=False
            ).returncode:
                if server.poll() is not None:
                    sys.exit("the server did not start")
                time.sleep(0.2)
            for name in SOURCES:
                text = (ROOT / "workloads/tasks" / name).read_text()
                for part in (text, text[len(text) // 2 :].split(" ", 1)[1].lstrip()):
                    cuts = (part[: word.end()] for word in re.finditer(r"\w+|\S", part[:600]))
                    found += islice((cut for cut in cuts if len(cut) > 120 and count_tokens(cut) == WINDOW // 2 + 1), 1)
        finally:
            server.terminate()
    return found


def main(reference: str, *others: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, texts = Path(name), prompts(reference)
        cases = (
            f"[[case]]\nid = 'p{at}'\nfull_length = true\nprompt = {json.dumps(text)}\n"
            for at, text in enumerate(texts)
        )
        (folder / "w.toml").write_text(f"max_tokens = {WINDOW // 2 - 1}\n" + "".join(cases))
        models = enumerate([reference, *others])
        arms = [f"--arm=m{at}=builtin,model={model},draft=none,route=completions" for at, model in models]
        flags = ["--marker=off", "--rounds=1", "--warmup=0", "--rest=0"]
        run("bench", "run", *arms, *flags, "--workload", folder / "w.toml", "--out", folder / "run")
        records = [json.loads(line) for line in (folder / "run/records.jsonl").read_text().splitlines()]
        own = {
            it["case"]: "".join(read.get("text", "") for read in it["reply"]["reads"])
            for it in records
            if it["arm"] == "m0"
        }
        entries = json.loads((folder / "run/divergence.json").read_text())
        passages = {entry["arms"][0]: entry["passages"] for entry in entries}
        # bench cuts a loop off, and llama-perplexity cannot.
        whole = [at for at, it in enumerate(passages["m0"]) if it["tokens"] == WINDOW // 2 - 1][: len(own)]

        theirs = [0.0] * len(others)
        for at in whole:
            case = passages["m0"][at]["case"]
            (folder / "text").write_text(texts[int(case[1:])] + own[case] + "\nIt needs two windows." * WINDOW)
            common = ["-f", str(folder / "text"), "--no-escape", "-c", str(WINDOW), "-b", str(WINDOW), "--chunks", "1"]
            common += ["-t", "1", "--no-warmup", "--kl-divergence-base", str(folder / "logits")]
            run("llama-perplexity", "-m", reference, *common)
            for index, model in enumerate(others):
                printed = run("llama-perplexity", "-m", model, *common, "--kl-divergence")
                # The window's row has the perplexity, its ratio and then the divergence, each with its error.
                theirs[index] += float(re.findall(r"(\S+) ±", printed.split("KL Divergence")[1])[2]) / len(whole)

        comparisons = json.loads((folder / "run/summary.json").read_text())["comparisons"]
        errors = []
        for model, comparison, expected in zip(others, comparisons, theirs, strict=True):
            shared = [passages[comparison["candidate"]][at] for at in whole]
            tokens = sum(it["tokens"] for it in shared)
            ours = sum(it["kl"] for it in shared) / tokens
            errors.append(abs(ours / expected - 1))
            print(
                f"{Path(model).name}: bench {ours:.5f}, llama-perplexity {expected:.5f} ({ours / expected - 1:+.1%}) on "
                f"{tokens} tokens; on all of bench's text, {comparison['fidelity']['candidate']['kl']:.5f}"
            )
        sys.exit(max(errors) > TOLERANCE)


if __name__ == "__main__":
    main(*sys.argv[1:])
