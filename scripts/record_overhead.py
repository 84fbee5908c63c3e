"""Measures how much later the first token comes through `bench record`.

Usage: python3 scripts/record_overhead.py [target/release]

The scripted server is asked directly and through the proxy by turns. Each figure is of the paired differences.
"""

import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PAIRS = 100
PROMPT_KB = [1, 40, 400]


@contextmanager
def listening(*command: str | Path) -> Iterator[int]:
    """Runs a server, and gives the port that it prints."""
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            while not (found := re.search(r"(?:^|at http:.*?:)(\d+)\s", Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(log.read())
                time.sleep(0.05)
            yield int(found[1])
        finally:
            process.terminate()
            process.wait()


def first_token_ms(port: int, body: bytes) -> float:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.connect()
    sent = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    if b'"content"' not in response.readline():
        sys.exit("the reply does not open with a token")
    waited = time.perf_counter() - sent
    response.read()
    connection.close()
    return 1000 * waited


def main() -> None:
    build = Path(sys.argv[1] if len(sys.argv) > 1 else "target/release")
    with (
        tempfile.TemporaryDirectory() as folder,
        listening(build / "examples/scripted_server", "--ttft", "0.05", "--tokens", "4") as direct,
        listening(build / "bench", "record", f":{direct}", "--out", f"{folder}/work.jsonl", "--port", "0") as proxy,
    ):
        for size in PROMPT_KB:
            messages = [{"role": "user", "content": "word " * (200 * size)}]
            body = json.dumps({"messages": messages, "stream": True}).encode()
            added = [first_token_ms(proxy, body) - first_token_ms(direct, body) for _ in range(PAIRS)]
            slowest = statistics.quantiles(added, n=20)[-1]
            print(f"{size} kB: median {statistics.median(added):.2f} ms, 95th percentile {slowest:.2f} ms")


if __name__ == "__main__":
    main()
