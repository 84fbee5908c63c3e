#!/usr/bin/env python3
"""Open bench's HTML reports and SVG charts in headless Chromium, and check what a reader would see.

Each page is opened with JavaScript off, at desktop and phone width, light and dark, and as for print. Needs only
Python and Chromium (on PATH, or named by $CHROMIUM), with Helvetica, Arial or the Liberation fonts.

Example: scripts/check_pages.py --site reports/site reports/site/index.html reports/charts/*.svg --screenshots shots
"""

from __future__ import annotations

import argparse
import base64
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE_S = 120
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
]


@dataclass(frozen=True)
class Screen:
    name: str
    width: int
    scheme: str = "light"
    media: str = "screen"
    smallest_text_px: float = 11


DESKTOP = Screen("desktop", 1200)
DARK = Screen("dark", 1200, "dark")
# A4 less its margins. Print is sharper than a screen, and 9 px is near 7 points.
PRINT = Screen("print", 703, "dark", "print", 9)
PAGE_SCREENS = [DESKTOP, DARK, Screen("phone", 375), Screen("phone-dark", 375, "dark"), PRINT]

INSPECT = """(smallest, site) => {
  const problems = [], all = [...document.querySelectorAll('*')], root = document.documentElement;
  const isPage = root.localName === 'html', quote = (node) => JSON.stringify(node.textContent.slice(0, 40));
  const closed = document.querySelectorAll('details:not([open])');
  const foreign = /^(script|img|image|iframe|object|embed|form|input|audio|video|foreignobject|use|base)$/i;
  const inSite = (address) => site.includes(new URL(address, location).href);
  for (const node of all) {
    const isCard = node.localName === 'img' && inSite(node.src);
    if (foreign.test(node.localName) && !isCard) problems.push(`a <${node.localName}> element`);
    if (node.localName === 'parsererror') problems.push('not well-formed XML');
    for (const {name, value} of node.attributes) {
      const leaves = /^(href|src)$/.test(name) && !/^(#|data:,$)/.test(value) && !inSite(value);
      if (name.startsWith('on') || leaves) problems.push(`${name}="${value}" on <${node.localName}>`);
    }
  }
  if (isPage) {
    const policy = document.querySelector('meta[http-equiv="Content-Security-Policy"]')?.content ?? '';
    if (!policy.includes("default-src 'none'")) problems.push('no policy against scripts and the network');
    if (!document.querySelector('h1')?.innerText.trim()) problems.push('no headline');
    closed.forEach((details) => details.open = true);
    if (root.scrollWidth > root.clientWidth) problems.push(`${root.scrollWidth} px wide, so it scrolls sideways`);
    for (const figure of document.querySelectorAll('figure')) {
      const shown = [...figure.querySelectorAll('svg')].filter((svg) => svg.getBoundingClientRect().width > 0);
      if (shown.length !== 1) problems.push(`#${figure.id} shows ${shown.length} drawings`);
      const details = document.getElementById(figure.getAttribute('aria-details')) ?? figure;
      if (!details.querySelector('td')) problems.push(`#${figure.id} has no table of its figures`);
    }
    for (const node of all.filter((node) => node instanceof HTMLElement && node.checkVisibility())) {
      if (parseFloat(getComputedStyle(node).fontSize) < smallest) problems.push(`tiny text: ${quote(node)}`);
    }
  }
  for (const svg of document.querySelectorAll('svg')) {
    const frame = svg.getBoundingClientRect(), place = svg.closest('figure')?.id ?? 'drawing';
    if (!frame.width) continue;
    if (!svg.ariaLabel && !svg.querySelector('title')) problems.push(`${place}: no accessible name`);
    const labels = [...svg.querySelectorAll('text')].map((node) => ({node, box: node.getBoundingClientRect()}));
    labels.forEach(({node, box}, index) => {
      const size = parseFloat(getComputedStyle(node).fontSize) * node.getScreenCTM().a;
      if (size < smallest - 0.01) problems.push(`${place}: ${quote(node)} is ${size.toFixed(1)} px`);
      if (['left', 'top'].some((side) => box[side] < frame[side] - 1.5)
        || ['right', 'bottom'].some((side) => box[side] > frame[side] + 1.5)) {
        problems.push(`${place}: ${quote(node)} is clipped`);
      }
      for (const other of labels.slice(0, index)) {
        const across = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
        const down = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
        if (across > 1 && down > 2) problems.push(`${place}: ${quote(node)} overlaps ${quote(other.node)}`);
      }
    });
  }
  const ground = isPage ? document.body : document.querySelector('.paper');
  const colour = ground && getComputedStyle(ground)[isPage ? 'backgroundColor' : 'fill'];
  const text = isPage ? document.body.innerText : root.textContent;
  closed.forEach((details) => details.open = false);
  return {problems: [...new Set(problems)], colour, text};
}"""


class Browser:
    """One tab, driven over Chromium's DevTools pipe."""

    def __init__(self, commands: int, replies: int) -> None:
        self.commands, self.replies = commands, replies
        self.unread = b""
        self.serial = 0
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Network.enable")
        self.call("Emulation.setScriptExecutionDisabled", value=True)

    def receive(self) -> dict[str, Any]:
        while b"\0" not in self.unread:
            ready = select.select([self.replies], [], [], PATIENCE_S)[0]
            if not (chunk := os.read(self.replies, 1 << 20) if ready else b""):
                sys.exit("error: Chromium stopped answering")
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        return dict(json.loads(message))

    def call(self, method: str, **params: object) -> dict[str, Any]:
        self.serial += 1
        request = {"id": self.serial, "method": method, "params": params, **self.session}
        os.write(self.commands, json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.serial:
            self.events.append(message)
        if "error" in message or "exceptionDetails" in message["result"]:
            sys.exit(f"error: {method} failed: {message}")
        return dict(message["result"])

    def seen(self, event: str) -> list[dict[str, Any]]:
        return [message["params"] for message in self.events if message.get("method") == event]

    def load(self, url: str) -> None:
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self.events.append(self.receive())

    def show(self, screen: Screen) -> None:
        size = {"width": screen.width, "height": 900}
        self.call("Emulation.setDeviceMetricsOverride", deviceScaleFactor=1, mobile=False, **size)
        scheme = {"name": "prefers-color-scheme", "value": screen.scheme}
        self.call("Emulation.setEmulatedMedia", media=screen.media, features=[scheme])

    def save(self, screen: Screen, stem: Path) -> None:
        if screen is PRINT:
            suffix, picture = "pdf", self.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)
        else:
            height = min(self.call("Page.getLayoutMetrics")["cssContentSize"]["height"], 16000)
            clip = {"x": 0, "y": 0, "width": screen.width, "height": height, "scale": 1}
            suffix, picture = "png", self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        Path(f"{stem}-{screen.name}.{suffix}").write_bytes(base64.b64decode(picture["data"]))


@contextmanager
def chromium() -> Iterator[Browser]:
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        sys.exit("error: Chromium is not on PATH\n  help: install it, or name it in $CHROMIUM")
    # Chromium refuses to start as root with its sandbox.
    flags = FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else [])
    with tempfile.TemporaryDirectory() as profile:
        # It reads commands on descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", program, *flags, f"--user-data-dir={profile}"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
            assert process.stdin and process.stdout
            try:
                browser = Browser(process.stdin.fileno(), process.stdout.fileno())
                yield browser
                browser.session = {}
                browser.call("Browser.close")
                process.wait(PATIENCE_S)
            finally:
                process.kill()


def check(browser: Browser, file: Path, texts: list[str], site: list[str], screenshots: Path | None) -> list[str]:
    url = file.resolve().as_uri()
    is_page = file.suffix != ".svg"
    browser.load(url)
    problems, colours = [], {}
    for screen in PAGE_SCREENS if is_page else [DESKTOP, DARK]:
        browser.show(screen)
        expression = f"({INSPECT})({screen.smallest_text_px}, {json.dumps(site)})"
        seen = browser.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]
        problems += [f"{screen.name}: {problem}" for problem in seen["problems"]]
        problems += [f"{screen.name}: {text!r} is not shown" for text in texts if is_page and text not in seen["text"]]
        colours[screen] = seen["colour"]
        if screenshots:
            browser.save(screen, screenshots / file.name)
    # A badge has no ground, and is alike on both themes.
    if colours[DESKTOP] and colours[DARK] == colours[DESKTOP]:
        problems.append("the dark theme is the same as the light")
    if is_page and colours[PRINT] != colours[DESKTOP]:
        problems.append("it prints on a dark ground")
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    return problems + [f"a request for {other}" for other in requests if other not in (url, "data:,", *site)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="an HTML report, a chart or a badge")
    parser.add_argument("--text", action="append", default=[], help="text that every page must show as it stands")
    parser.add_argument("--site", type=Path, metavar="DIR", help="a site, whose files a page may link to and show")
    parser.add_argument("--screenshots", type=Path, metavar="DIR", help="save what each screen shows")
    args = parser.parse_args()
    for file in args.files:
        if not file.is_file():
            parser.error(f"{file} is not a file")
    if args.screenshots:
        args.screenshots.mkdir(parents=True, exist_ok=True)
    site = [file.resolve().as_uri() for file in args.site.rglob("*")] if args.site else []
    failed = False
    with chromium() as browser:
        for file in args.files:
            problems = check(browser, file, args.text, site, args.screenshots)
            print(f"{'FAILED' if problems else 'ok'}: {file}", *problems, sep="\n  ")
            failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
