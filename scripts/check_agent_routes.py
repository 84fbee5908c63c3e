"""Checks `/v1/responses` and `/v1/messages` of a running `bench serve` with the official clients.

Usage: python3 scripts/check_agent_routes.py http://127.0.0.1:8080 [--reasoning]

The model must call tools, or with --reasoning reason. The key, if the server wants one, is read from BENCH_API_KEY.
Exits 1 if a check fails.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai
from anthropic.types import Message, RawMessageStreamEvent
from check_openai_client import CheckFailed, passes, require
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

QUESTION = [{"role": "user", "content": "What is the weather in Lisbon?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
RESULT = "It is 23 degrees and sunny."
# A cached prompt is computed in other batches, which can tip a near tie.
REPEATABLE = {"temperature": 0, "cache_prompt": False}


def require_refusal(ask: Callable[[], object], error: type[Exception], cause: str) -> None:
    try:
        reply = ask()
    except error as refusal:
        require(cause in str(refusal), f"an error about {cause}", refusal)
    else:
        raise CheckFailed(f"expected status 400, got {reply!r}")


class Responses:
    def __init__(self, url: str, key: str) -> None:
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)

    def ask(self, **fields: Any) -> Response:
        """Asks for the reply whole and streamed, and requires the two to agree."""
        request: Any = {"model": "any", "input": QUESTION, "max_output_tokens": 48, "extra_body": REPEATABLE} | fields
        # The client builds its objects without checking them.
        whole = Response.model_validate(self.client.responses.create(**request).to_dict())
        events = [event.to_dict() for event in self.client.responses.create(**request, stream=True)]
        TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
        with self.client.responses.stream(**request) as stream:
            streamed = "".join(getattr(event, "delta", "") for event in stream)
        parts = [part.text for item in whole.output for part in getattr(item, "content", [])]
        text = "".join(parts + [item.arguments for item in whole.output if item.type == "function_call"])
        require(bool(text) and streamed == text, repr(text), streamed)
        return whole

    def text(self) -> None:
        reply = self.ask(instructions="Be brief.")
        count = self.client.responses.input_tokens.count(input=QUESTION[0]["content"], instructions="Be brief.")
        require(reply.usage is not None and reply.usage.input_tokens == count.input_tokens, f"{count}", reply.usage)

    def schema(self) -> None:
        reply = self.ask(text={"format": {"type": "json_schema", "name": "place", "schema": SCHEMA}})
        require("city" in json.loads(reply.output_text), "a city", reply.output_text)

    def tool_call(self) -> None:
        tools = [{"type": "function", "name": "weather", "description": "The weather now.", "parameters": SCHEMA}]
        call = self.ask(tools=tools).output[-1]
        if call.type != "function_call" or json.loads(call.arguments) != {"city": "Lisbon"}:
            raise CheckFailed(f"expected a call about Lisbon, got {call!r}")
        result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
        answer = self.ask(tools=tools, input=[*QUESTION, call.to_dict(), result]).output_text
        require("23" in answer, "the tool's result", answer)

    def refusal(self) -> None:
        require_refusal(lambda: self.ask(previous_response_id="r"), openai.BadRequestError, "previous_response_id")

    def reasoning(self) -> None:
        for effort, kind in [("low", "reasoning"), ("none", "message")]:
            first = self.ask(reasoning={"effort": effort}).output[0]
            require(first.type == kind, f"an item of the type {kind}", first)


class Messages:
    def __init__(self, url: str, key: str) -> None:
        self.client = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)

    def ask(self, **fields: Any) -> Message:
        """Asks for the reply whole and streamed, and requires the two to agree."""
        request: Any = {"model": "any", "messages": QUESTION, "max_tokens": 48, "extra_body": REPEATABLE} | fields
        whole = Message.model_validate(self.client.messages.create(**request).to_dict())
        events = [event.to_dict() for event in self.client.messages.create(**request, stream=True)]
        TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
        with self.client.messages.stream(**request) as stream:
            streamed = stream.get_final_message()
        wanted, got = (
            (it.stop_reason, it.usage.to_dict(), [b.model_dump(exclude={"id"}, exclude_none=True) for b in it.content])
            for it in (whole, streamed)
        )
        require(bool(whole.content) and got == wanted, repr(wanted), got)
        return whole

    def text(self) -> None:
        reply = self.ask(system="Be brief.")
        question: Any = QUESTION
        count = self.client.messages.count_tokens(model="any", messages=question, system="Be brief.")
        require(reply.usage.input_tokens == count.input_tokens, f"{count}", reply.usage)

    def schema(self) -> None:
        block = self.ask(output_config={"format": {"type": "json_schema", "schema": SCHEMA}}).content[0]
        require(block.type == "text" and "city" in json.loads(block.text), "a city", block)

    def tool_call(self) -> None:
        tools = [{"name": "weather", "description": "The weather now.", "input_schema": SCHEMA}]
        reply = self.ask(tools=tools)
        call = reply.content[-1]
        if call.type != "tool_use" or (call.input, reply.stop_reason) != ({"city": "Lisbon"}, "tool_use"):
            raise CheckFailed(f"expected a call about Lisbon, got {reply!r}")
        result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
        turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        answer = self.ask(tools=tools, messages=[*QUESTION, *turns]).content[0]
        require(answer.type == "text" and "23" in answer.text, "the tool's result", answer)

    def refusal(self) -> None:
        tools = [{"type": "web_search_20250305", "name": "web_search"}]
        require_refusal(lambda: self.ask(tools=tools), anthropic.BadRequestError, "web_search")

    def reasoning(self) -> None:
        for switch, kind in [("adaptive", "thinking"), ("disabled", "text")]:
            first = self.ask(thinking={"type": switch}).content[0]
            require(first.type == kind, f"a block of the type {kind}", first)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's address, with or without /v1")
    parser.add_argument("--reasoning", action="store_true", help="check reasoning, and nothing else")
    options = parser.parse_args()
    url, key = options.url.rstrip("/").removesuffix("/v1"), os.environ.get("BENCH_API_KEY") or "none"
    checks = ["reasoning"] if options.reasoning else ["text", "schema", "tool_call", "refusal"]
    routes: list[Responses | Messages] = [Responses(url, key), Messages(url, key)]
    results = [passes(getattr(route, check), anthropic.AnthropicError) for route in routes for check in checks]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
