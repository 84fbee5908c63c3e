#!/usr/bin/env python3
"""Counts the tokens that the built-in engine reads of recorded conversations, against what a perfect cache would read.

A perfect cache holds every earlier prompt. What a cache keeps does not depend on the weights, so the engine runs Granite's
tokenizer and template on one small layer of zeros, which reads millions of tokens in minutes.
"""

import argparse
import contextlib
import itertools
import json
import math
import os
import re
import shutil
import struct
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BENCH = os.environ.get("BENCH", str(Path(__file__).resolve().parents[2] / "target/release/bench"))
WIDTH = 64
CONTEXT = 65536


def hollow(granite: Path, folder: Path) -> None:
    shutil.copytree(granite, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    config = json.loads((granite / "config.json").read_text())
    config |= dict.fromkeys(["hidden_size", "shared_intermediate_size"], WIDTH)
    config |= dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    config |= {"layer_types": ["attention"], "max_position_embeddings": CONTEXT}
    (folder / "config.json").write_text(json.dumps(config))

    layer = {f"self_attn.{part}_proj": [WIDTH, WIDTH] for part in "qkvo"}
    layer |= {"shared_mlp.input_linear": [2 * WIDTH, WIDTH], "shared_mlp.output_linear": [WIDTH, WIDTH]}
    layer |= {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH]}
    shapes = {f"layers.0.{name}": shape for name, shape in layer.items()}
    shapes |= {"embed_tokens": [config["vocab_size"], WIDTH], "norm": [WIDTH]}
    tensors, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        tensors[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(tensors).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(end))


@contextlib.contextmanager
def engine(model: Path) -> Iterator[str]:
    command = [BENCH, "serve", str(model), "--quant", "F16", "--port", "0", "--context", str(CONTEXT)]
    environment = os.environ | {"BENCH_CACHE_DIR": str(model.parent / "cache")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            lines = server.stderr or ()
            yield next(found[0] for line in lines if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            server.terminate()


def post(url: str, body: Json) -> Any:
    with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
        return json.load(reply)


def replay(url: str, turns: list[Json]) -> str:
    """A row of the table."""
    prompts: list[str] = []
    read = needed = 0
    for turn in turns:
        body = {"messages": turn["messages"], "tools": turn["tools"], "max_tokens": 8}
        text = post(f"{url}/apply-template", body)["prompt"]
        # A character for each token, so that prefixes are compared as strings.
        prompt = "".join(map(chr, post(f"{url}/tokenize", {"content": text})["tokens"]))
        shared = max((len(os.path.commonprefix([prompt, earlier])) for earlier in prompts), default=0)
        needed += max(len(prompt) - shared, 1)
        read += post(f"{url}/v1/chat/completions", body)["timings"]["prompt_n"]
        prompts.append(prompt)
    return f"{len(turns)} | {sum(map(len, prompts)):,} | {needed:,} | {read:,} | {read / needed:.3f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="BENCH names the binary.")
    parser.add_argument("granite", type=Path, help="a folder of ibm-granite/granite-4.0-350m; it needs no weights")
    parser.add_argument("traces", type=Path, nargs="+", help="JSON Lines of agentperf-local's, a conversation each")
    args = parser.parse_args()
    traces = [[json.loads(line) for line in trace.read_text().splitlines()] for trace in args.traces]
    orders = {
        "One conversation after another": itertools.chain(*traces),
        "All conversations taking turns": itertools.chain(*itertools.zip_longest(*traces)),
    }
    print(
        "| Order | Turns | Prompt tokens | A perfect cache reads | The engine read | Ratio |\n|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "hollow"
        hollow(args.granite, model)
        for name, turns in orders.items():
            with engine(model) as url:
                print(f"| {name} | {replay(url, [turn for turn in turns if turn])} |", flush=True)


if __name__ == "__main__":
    main()
