#!/usr/bin/env python3
"""Starts a real engine behind a proxy that gives it one fault.

    proxy.py FAULT PORT COMMAND...

COMMAND starts the engine, and gets `--port N` added. The proxy listens on 127.0.0.1:PORT.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import Any

Json = dict[str, Any]

CHAT = "/v1/chat/completions"
JUNK_TEMPERATURE = 1.5
OTHER_TEMPERATURE = 0.85
CACHED_CHARACTERS = 200
LONG_CHARACTERS = 3000
# The chat template of SmolLM2, for the verifier, which continues raw text.
CHATML = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


FAULT, PORT, ENGINE_PORT = sys.argv[1], int(sys.argv[2]), free_port()
lock = threading.Lock()
past_prompts: list[str] = []
busy_slots: set[int] = set()
requests_seen = 0


def ask_engine(path: str, body: Json | None) -> HTTPResponse:
    connection = HTTPConnection("127.0.0.1", ENGINE_PORT)
    connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
    return connection.getresponse()


def spoil_request(body: Json, slot: int) -> float:
    """Returns the factor by which the count of prompt tokens must grow, so that it does not give the fault away."""
    prompt, last = json.dumps(body["messages"]), body["messages"][-1]
    if FAULT == "cache-hit" and body.get("cache_prompt") is not False:
        if any(len(os.path.commonprefix([prompt, past])) > CACHED_CHARACTERS for past in past_prompts):
            body["temperature"] = JUNK_TEMPERATURE
        past_prompts.append(prompt)
    elif FAULT == "one-stream" and slot == 3:
        body["temperature"] = JUNK_TEMPERATURE
    elif FAULT == "temperature" and body["temperature"] > 0:
        body["temperature"] = OTHER_TEMPERATURE
    elif FAULT == "middle" and len(last["content"]) > LONG_CHARACTERS:
        quarter = len(last["content"]) // 4
        last["content"] = last["content"][:quarter] + last["content"][-quarter:]
        return 2.0
    return 1.0


def spoil_delta(delta: Json, index: int) -> None:
    for call in delta.get("tool_calls", []):
        function = call["function"]
        if FAULT == "arguments" and requests_seen % 2:
            # Every second call gets another number. It still parses, and fits its schema.
            function["arguments"] = function["arguments"].translate(str.maketrans("123456789", "234567891"))
        elif FAULT == "call-as-text":
            opening = f'<tool_call>\n{{"name": "{function["name"]}", "arguments": ' if "name" in function else ""
            delta["content"] = delta.get("content", "") + opening + function["arguments"]
    if FAULT == "call-as-text":
        delta.pop("tool_calls", None)
    if FAULT == "reasoning" and index % 12 == 11:
        for field in delta.keys() & {"reasoning_content", "content"}:
            delta[field] = ""


def relay(response: HTTPResponse, prompt_factor: float) -> Iterator[Json]:
    lines = (line.removeprefix(b"data: ") for line in response if line.startswith(b"data: {"))
    for index, event in enumerate(map(json.loads, lines)):
        for choice in event["choices"]:
            spoil_delta(choice["delta"], index)
            if FAULT == "call-as-text" and choice.get("finish_reason") == "tool_calls":
                choice["finish_reason"] = "stop"
        if event.get("usage"):
            event["usage"]["prompt_tokens"] = int(event["usage"]["prompt_tokens"] * prompt_factor)
        yield event


def accept_every_draft(body: Json) -> Iterator[Json]:
    """Samples four tokens at a time. Then it drafts by lookup, the word that last followed this one, and takes it."""
    question, reply, tokens, finish = body["messages"][-1]["content"], "", 0, "length"
    sampling = {field: body[field] for field in ["temperature", "top_k", "top_p", "min_p"] if field in body}
    prompt_tokens = 0
    while tokens < body["max_tokens"] and finish == "length":
        request = {"prompt": CHATML.format(question) + reply, "max_tokens": min(4, body["max_tokens"] - tokens)}
        answer = json.load(ask_engine("/v1/completions", request | sampling))
        text, finish = answer["choices"][0]["text"], answer["choices"][0]["finish_reason"]
        tokens += answer["usage"]["completion_tokens"]
        prompt_tokens = prompt_tokens or answer["usage"]["prompt_tokens"]
        words = f"{question} {reply}{text}".split(" ")
        drafts = [after for word, after in pairwise(words) if word == words[-1] and after.isalpha()]
        if drafts and finish == "length" and tokens < body["max_tokens"]:
            text, tokens = f"{text} {drafts[-1]}", tokens + 1
        reply += text
        yield {"choices": [{"index": 0, "delta": {"content": text}}]}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}


class Proxy(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        try:
            self.forward(ask_engine(self.path, None))
        except ConnectionRefusedError:
            self.send_error(503)

    def do_POST(self) -> None:
        global requests_seen
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != CHAT or not body.get("stream"):
            return self.forward(ask_engine(self.path, body))
        if FAULT == "verifier":
            return self.stream(accept_every_draft(body))
        with lock:
            slot = min(set(range(len(busy_slots) + 1)) - busy_slots)
            busy_slots.add(slot)
            requests_seen += 1
            prompt_factor = spoil_request(body, slot)
        try:
            response = ask_engine(CHAT, body)
            if response.status == 200:
                self.stream(relay(response, prompt_factor))
            else:
                self.forward(response)
        finally:
            with lock:
                busy_slots.remove(slot)

    def forward(self, response: HTTPResponse) -> None:
        self.send_response(response.status)
        self.end_headers()
        self.wfile.write(response.read())

    def stream(self, events: Iterator[Json]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


if __name__ == "__main__":
    # bench ends the whole process group, the engine with it.
    with subprocess.Popen([*sys.argv[3:], "--port", str(ENGINE_PORT)]):
        ThreadingHTTPServer.request_queue_size = 64
        ThreadingHTTPServer(("127.0.0.1", PORT), Proxy).serve_forever()
