"""Checks a running `bench serve` against Transformers, on the weights that its model was imported from.

Usage:
    bench serve ibm-granite/granite-4.0-350m:F32 --port 8080
    python3 scripts/check_import.py http://127.0.0.1:8080 ibm-granite/granite-4.0-350m

Needs transformers and torch, which runs in float32. Exits 1 if a text gets other tokens, if a conversation gets another
number of them, or if the log probability of a likely next token is off by more than 0.1. Fewer bits than F32
or F16 can cost more than that.
"""

import argparse
import importlib
import json
import math
import sys
import urllib.request
from typing import Any

COMPARED = 10
# More are asked for, since two tokens that nearly tie may swap.
LISTED = 20
TOLERANCE = 0.1
TEXTS = [
    "The harbour's tide rose 12345.678 mm, and they'LL say it didn't.",
    "def area(r):\n\treturn 3.14159 * r ** 2  # m²\r\n\n\n   print(area(2))",
    "Ein naïves Café: 日本語のテキスト, привет, 🎉🎉 and <tool_call> or <think>",
]
WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
CHATS: list[tuple[str, list[dict[str, Any]]]] = [
    ("Name three rivers in Asia.", []),
    ("What is the weather in Lisbon?", [{"type": "function", "function": WEATHER}]),
]


def post(url: str, body: dict[str, Any]) -> Any:
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode())) as response:
        return json.load(response)


class Reference:
    def __init__(self, name: str) -> None:
        # By name, so that the lint step needs neither library.
        self.torch = importlib.import_module("torch")
        transformers = importlib.import_module("transformers")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=self.torch.float32)

    def tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def largest_error(self, prompt: list[int], logprobs: dict[str, float]) -> float:
        """Over the reference's likeliest next tokens. One that the server did not list is infinitely far off."""
        with self.torch.no_grad():
            likeliest = self.model(self.torch.tensor([prompt])).logits[0, -1].log_softmax(-1).topk(COMPARED)
        errors = [0.0]
        for token, wanted in zip(likeliest.indices.tolist(), likeliest.values.tolist(), strict=True):
            is_end = token == self.tokenizer.eos_token_id
            text = "" if is_end else self.tokenizer.decode([token], clean_up_tokenization_spaces=False)
            # Parts of characters all look alike.
            if "\ufffd" not in text:
                errors.append(abs(logprobs.get(text, -math.inf) - wanted))
        return max(errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's address, without /v1")
    parser.add_argument("model", help="a repository or a folder of safetensors")
    arguments = parser.parse_args()
    url, reference = arguments.url.rstrip("/"), Reference(arguments.model)
    one_token = {"max_tokens": 1, "temperature": 0, "cache_prompt": False}
    results = []

    def report(prompt: str, tokens: list[int], same_tokens: bool, logprobs: dict[str, float]) -> None:
        error = reference.largest_error(tokens, logprobs)
        results.append(same_tokens and error <= TOLERANCE)
        verdict, match = "ok" if results[-1] else "FAILED", "the same" if same_tokens else "OTHER"
        print(f"{verdict} {prompt[:24]!r}: {len(tokens)} tokens, {match} here; log probabilities off by {error:.4f}")

    for text in TEXTS:
        same_tokens = post(f"{url}/tokenize", {"content": text})["tokens"] == reference.tokens(text)
        reply = post(f"{url}/v1/completions", {"prompt": text, "logprobs": LISTED, **one_token})
        tokens = list(reference.tokenizer.encode(text))
        report(text, tokens, same_tokens, reply["choices"][0]["logprobs"]["top_logprobs"][0])
    for question, tools in CHATS:
        messages = [{"role": "user", "content": question}]
        prompt = reference.tokenizer.apply_chat_template(
            messages, tools=tools or None, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        request = {"messages": messages, "tools": tools, "chat_template_kwargs": {"enable_thinking": False}}
        asked = {"logprobs": True, "top_logprobs": LISTED}
        reply = post(f"{url}/v1/chat/completions", {**request, **asked, **one_token})
        tokens, top = reference.tokens(prompt), reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        same_count = reply["usage"]["prompt_tokens"] == len(tokens)
        report(question, tokens, same_count, {entry["token"]: entry["logprob"] for entry in top})
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
