#!/usr/bin/env python3
"""Times `bench report --format site` on many copies of a run, each with a date and a machine of its own."""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BENCH = os.environ.get("BENCH", str(ROOT / "target/release/bench"))
MACHINES = 4


def copy(run: Path, to: Path, number: int) -> None:
    shutil.copytree(run, to)
    manifest = json.loads((to / "manifest.json").read_text())
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=4 * number)
    manifest["started"] = started.strftime("%Y-%m-%dT%H:%M:%SZ")
    manifest["host"]["chip"] = f"Chip {number % MACHINES + 1}"
    (to / "manifest.json").write_text(json.dumps(manifest))
    names = [line.split("  ", 1)[1] for line in (to / "SHA256SUMS").read_text().splitlines()]
    sums = (f"{hashlib.sha256((to / name).read_bytes()).hexdigest()}  {name}\n" for name in names)
    (to / "SHA256SUMS").write_text("".join(sums))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="BENCH names the binary. It needs Linux.")
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--run", type=Path, default=ROOT / "results/example")
    args = parser.parse_args()
    print("| Runs | Time | Peak memory |\n|--:|--:|--:|")
    for count in args.counts:
        with tempfile.TemporaryDirectory() as scratch:
            for number in range(count):
                copy(args.run, Path(scratch, "results", str(number)), number)
            began = time.monotonic()
            bench = subprocess.Popen([BENCH, "report", "results", "--format", "site", "-o", "site"], cwd=scratch)
            _, status, usage = os.wait4(bench.pid, 0)
            seconds, pages = time.monotonic() - began, len(list(Path(scratch).glob("site/runs/*.html")))
            if status or pages != count:
                raise SystemExit(f"error: the site has {pages} pages of {count}")
            print(f"| {count:,} | {seconds:.1f} s | {usage.ru_maxrss // 1024} MiB |", flush=True)


if __name__ == "__main__":
    main()
