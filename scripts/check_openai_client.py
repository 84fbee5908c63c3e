"""Checks that the official `openai` client works against a running `bench serve`.

Usage: python3 scripts/check_openai_client.py http://127.0.0.1:8080

The key, if the server wants one, is read from BENCH_API_KEY. Exits 1 if a check fails.
"""

import argparse
import os
import sys
from collections.abc import Callable

import openai
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionFunctionToolParam, ChatCompletionMessageParam

QUESTION: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Name three rivers."}]
TOKENS = 12


class CheckFailed(Exception):
    """The server answered, but wrongly."""


def require(holds: bool, what: str, got: object) -> None:
    if not holds:
        raise CheckFailed(f"expected {what}, got {got!r}")


class Checks:
    def __init__(self, client: openai.OpenAI) -> None:
        self.client = client
        self.model = client.models.list().data[0].id

    def ask(self, stop: str | None = None) -> ChatCompletion:
        # A cached prompt is computed in other batches, which can tip a near tie.
        return self.client.chat.completions.create(
            model=self.model,
            messages=QUESTION,
            temperature=0,
            max_completion_tokens=TOKENS,
            stop=stop,
            extra_body={"cache_prompt": False},
        )

    def whole_reply(self) -> None:
        reply = self.ask()
        # The client builds its objects without checking them.
        ChatCompletion.model_validate(reply.to_dict())
        require(bool(reply.choices[0].message.content), "some text", reply)
        usage = reply.usage
        require(usage is not None and 0 < usage.completion_tokens <= TOKENS, "a token count", usage)

    def streamed_reply(self) -> None:
        with self.client.chat.completions.stream(
            model=self.model,
            messages=QUESTION,
            temperature=0,
            max_completion_tokens=TOKENS,
            stream_options={"include_usage": True},
            extra_body={"cache_prompt": False},
        ) as stream:
            for event in stream:
                if event.type == "chunk":
                    type(event.chunk).model_validate(event.chunk.to_dict())
            streamed = stream.current_completion_snapshot
        whole = self.ask()
        for what, got, wanted in [
            ("role", streamed.choices[0].message.role, "assistant"),
            ("text", streamed.choices[0].message.content, whole.choices[0].message.content),
            ("finish reason", streamed.choices[0].finish_reason, whole.choices[0].finish_reason),
            ("usage", streamed.usage, whole.usage),
        ]:
            require(got == wanted, f"the {what} {wanted!r}", got)

    def stop_string(self) -> None:
        text = self.ask().choices[0].message.content or ""
        stop = text[len(text) // 2 :][:3]
        choice = self.ask(stop).choices[0]
        before = text[: text.index(stop)]
        require((choice.message.content or "", choice.finish_reason) == (before, "stop"), repr(before), choice)

    def log_probabilities(self) -> None:
        reply = self.client.chat.completions.create(
            model=self.model, messages=QUESTION, temperature=0, max_tokens=TOKENS, logprobs=True, top_logprobs=3
        )
        ChatCompletion.model_validate(reply.to_dict())
        logprobs = reply.choices[0].logprobs
        entries = (logprobs.content if logprobs else None) or []
        require(reply.usage is not None and len(entries) == reply.usage.completion_tokens, "an entry a token", reply)
        for entry in entries:
            top = entry.top_logprobs
            require(len(top) == 3 and top[0].logprob == entry.logprob, "the greedy token first of three", entry)

    def raw_prompt(self) -> None:
        prompt, cold = "The three longest rivers are", {"cache_prompt": False}
        whole = self.client.completions.create(
            model=self.model, prompt=prompt, temperature=0, max_tokens=TOKENS, logprobs=2, extra_body=cold
        )
        Completion.model_validate(whole.to_dict())
        chunks = self.client.completions.create(
            model=self.model, prompt=prompt, temperature=0, max_tokens=TOKENS, stream=True, extra_body=cold
        )
        streamed = "".join(chunk.choices[0].text for chunk in chunks)
        require(bool(streamed) and streamed == whole.choices[0].text, repr(whole.choices[0].text), streamed)

    def tools_are_read_or_refused(self) -> None:
        tool: ChatCompletionFunctionToolParam = {
            "type": "function",
            "function": {"name": "find_river", "parameters": {"type": "object", "properties": {}}},
        }
        try:
            reply = self.client.chat.completions.create(model=self.model, messages=QUESTION, tools=[tool], max_tokens=1)
        except openai.BadRequestError as error:
            require(error.code == "tools_unsupported", "the code tools_unsupported", error.body)
        else:
            usage, bare = reply.usage, self.ask().usage
            is_read = usage is not None and bare is not None and usage.prompt_tokens > bare.prompt_tokens
            require(is_read, "a longer prompt than with no tools", usage)

    def refused(self, cause: str, messages: list[ChatCompletionMessageParam], temperature: float) -> None:
        for stream in (False, True):
            try:
                reply = self.client.chat.completions.create(
                    model=self.model, messages=messages, temperature=temperature, max_tokens=1, stream=stream
                )
            except openai.BadRequestError as error:
                require(cause in error.message and error.type is not None, f"an error about {cause}", error.body)
            else:
                raise CheckFailed(f"expected status 400, got {reply!r}")

    def bad_parameter(self) -> None:
        self.refused("temperature", QUESTION, -1)

    def prompt_over_the_context(self) -> None:
        context = self.client.models.list().data[0].to_dict()["max_model_len"]
        self.refused(str(context), [{"role": "user", "content": "7 " * int(str(context))}], 0)


def passes(check: Callable[[], None], client_error: type[Exception] = openai.OpenAIError) -> bool:
    name = check.__qualname__.removeprefix("Checks.").replace(".", ": ").replace("_", " ")
    try:
        check()
    except (CheckFailed, openai.OpenAIError, client_error, ValueError) as error:
        print(f"FAILED {name}: {error}")
        return False
    print(f"ok {name}")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's address, with or without /v1")
    url = parser.parse_args().url.rstrip("/").removesuffix("/v1") + "/v1"
    try:
        checks = Checks(openai.OpenAI(base_url=url, api_key=os.environ.get("BENCH_API_KEY") or "none", max_retries=0))
    except openai.OpenAIError as error:
        print(f"cannot list the models at {url}: {error}", file=sys.stderr)
        return 1
    every = [
        checks.whole_reply,
        checks.streamed_reply,
        checks.stop_string,
        checks.log_probabilities,
        checks.raw_prompt,
        checks.tools_are_read_or_refused,
        checks.bad_parameter,
        checks.prompt_over_the_context,
    ]
    results = [passes(check) for check in every]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
