"""The built-in engine's score route (docs/engine.md) for MLX weights. It runs in the Python of the user's mlx-lm.

Usage: python mlx_scorer.py MODEL PORT
"""

from __future__ import annotations

import copy
import json
import math
import re
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import mlx.core as mx  # type: ignore[import-not-found]
from mlx_lm import load  # type: ignore[import-not-found]
from mlx_lm.models.cache import make_prompt_cache  # type: ignore[import-not-found]

Json = dict[str, Any]

# Rows of logits held at once. A vocabulary of 250,000 takes 1 MB a row.
BLOCK = 128
# Rounding alone gives margins up to about this.
NEAR_TIE = 0.25
# The margin of a token that the model rules out, since JSON has no infinity.
MAX_MARGIN = 9999.0
# As in the built-in engine, so that a token which the model rules out still gives a number.
LOWEST_DEVIATION = -20.0
# Each other split of a reply costs a pass over it, and a reply that is wrong all over would ask for hundreds.
MOST_DETOURS = 8


class Vocabulary:
    """Tokens as the bytes that they spell."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.end_tokens = sorted(tokenizer.eos_token_ids)
        pieces, added = tokenizer.get_vocab(), tokenizer.get_added_vocab()
        # Byte-level BPE writes the printable bytes as themselves, and the others as the characters from U+0100.
        printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        others = sorted(set(range(256)) - set(printable))
        byte_of = {chr(byte): byte for byte in printable} | {chr(256 + at): byte for at, byte in enumerate(others)}
        is_byte_level = "Ġa" in pieces
        self.spellings: dict[int, bytes] = {}
        for piece, token in pieces.items():
            if is_byte_level and piece not in added:
                self.spellings[token] = bytes(byte_of[char] for char in piece)
            elif re.fullmatch("<0x[0-9A-F]{2}>", piece):
                self.spellings[token] = bytes.fromhex(piece[3:5])
            else:
                self.spellings[token] = piece.replace("▁", " ").encode()
        self.spellings.update(dict.fromkeys(self.end_tokens, b""))
        self.by_bytes = {spelling: token for token, spelling in sorted(self.spellings.items()) if spelling}

    def spelling(self, token: int) -> bytes:
        # A model may have more rows of logits than its tokeniser has tokens.
        return self.spellings.get(token, "\ufffd".encode())

    def spell(self, text: bytes) -> list[int]:
        """Tokens that spell exactly `text`: one if one does, else the tokeniser's, else the longest first."""
        if text in self.by_bytes:
            return [self.by_bytes[text]]
        tokens: list[int] = self.tokenizer.encode(text.decode(errors="replace"), add_special_tokens=False)
        if b"".join(map(self.spelling, tokens)) == text:
            return tokens
        tokens = []
        while text:
            length = max(length for length in range(1, min(len(text), 64) + 1) if text[:length] in self.by_bytes)
            tokens.append(self.by_bytes[text[:length]])
            text = text[length:]
        return tokens


def moments(logits: Any, token: int, sampling: Json) -> Json:
    """How far a token's scaled logit lies from the mean of the distribution that was asked for, and its variance."""
    scaled = (logits - logits.max()) / sampling["temperature"]
    kept = mx.sort(scaled)[::-1][: sampling.get("top_k") or None]
    kept = kept[: (mx.exp(kept) >= (sampling.get("min_p") or 0.0)).sum().item()]
    before = mx.cumsum(mx.softmax(kept), inclusive=False)
    kept = kept[: max(1, (before < (sampling.get("top_p") or 1.0)).sum().item())]
    kept = mx.maximum(kept, -MAX_MARGIN)
    shares = mx.softmax(kept)
    mean = (shares * kept).sum()
    deviation = max(scaled[token].item() - mean.item(), LOWEST_DEVIATION)
    return {"deviation": deviation, "variance": (shares * (kept - mean) ** 2).sum().item()}


class Question:
    """One prompt, read once for all of its replies."""

    def __init__(self, model: Any, vocabulary: Vocabulary, body: Json) -> None:
        self.model, self.vocabulary, self.body = model, vocabulary, body
        is_raw = "prompt" in body
        self.text = body["prompt"] if is_raw else self.render(body["messages"], opens_reply=True)
        self.prompt = body.get("prompt_ids") or vocabulary.tokenizer.encode(self.text, add_special_tokens=is_raw)
        self.cache = make_prompt_cache(model)
        for start in range(0, len(self.prompt) - 1, 4 * BLOCK):
            model(mx.array([self.prompt[:-1][start : start + 4 * BLOCK]]), cache=self.cache)
            mx.eval([layer.state for layer in self.cache])

    def render(self, messages: list[Json], opens_reply: bool) -> str:
        messages = copy.deepcopy(messages)
        for message in messages:
            content = message.get("content") or ""
            message["content"] = content if isinstance(content, str) else "".join(part["text"] for part in content)
            for call in message.get("tool_calls") or []:
                call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
        options = {"tools": self.body.get("tools"), **self.body.get("chat_template_kwargs", {})}
        if "reasoning_effort" in self.body:
            options["reasoning_effort"] = self.body["reasoning_effort"]
        render = self.vocabulary.tokenizer.apply_chat_template
        return str(render(messages, add_generation_prompt=opens_reply, tokenize=False, **options))

    def message_tokens(self, message: Json) -> list[int]:
        """The tokens in which the model would have written a message. Empty if the template does not show them."""
        whole = self.render([*self.body["messages"], message], opens_reply=False)
        opened = re.sub(r"<think>\s*(</think>\s*)?$", "", self.text)
        prompt = self.text if whole.startswith(self.text) else opened
        if not whole.startswith(prompt):
            return []
        text, reasoning = whole[len(prompt) :], message.get("reasoning_content")
        if reasoning and reasoning not in text:
            text = ("<think>\n" if opened == self.text else "") + f"{reasoning}\n</think>\n{text}"
        tokens: list[int] = self.vocabulary.tokenizer.encode(text, add_special_tokens=False)
        ends = [at for at, token in enumerate(tokens) if token in self.vocabulary.end_tokens]
        return tokens[: ends[0] + 1] if ends else tokens

    def logits_before(self, tokens: list[int]) -> Iterator[Any]:
        cache, inputs = copy.deepcopy(self.cache), [self.prompt[-1], *tokens][: len(tokens)]
        for start in range(0, len(inputs), BLOCK):
            yield from self.model(mx.array([inputs[start : start + BLOCK]]), cache=cache)[0].astype(mx.float32)

    def judge(self, token: int, logits: Any) -> Json:
        ends = self.vocabulary.end_tokens
        if token in ends:
            token = ends[logits[mx.array(ends)].argmax().item()]
        written = logits[token].item()
        scored: Json = {}
        if self.body.get("ignore_eos"):
            scored["could_end"] = logits.argmax().item() in ends
            logits[mx.array(ends)] = -math.inf
        best = logits.argmax().item()
        margin = logits[best].item() - written
        if math.isnan(margin):
            raise ArithmeticError("the logits are not numbers; the weights are damaged")
        scored |= {"margin": min(max(margin, 0.0), MAX_MARGIN), "best": self.vocabulary.spelling(best)}
        return scored | (moments(logits, token, self.body["sampling"]) if self.body.get("sampling") else {})

    def judge_all(self, tokens: list[int]) -> list[Json]:
        return [self.judge(tokens[at], logits) for at, logits in enumerate(self.logits_before(tokens))]

    def judge_chunks(self, chunks: list[list[int]]) -> tuple[list[int], list[Json]]:
        """A model does not always write its tokeniser's tokens. Where its first choice also fits a chunk, that split is
        tried, and kept if its margins add up to less."""
        vocabulary, detours = self.vocabulary, 0
        tokens = [token for chunk in chunks for token in chunk]
        scored, at = self.judge_all(tokens), 0
        for left in map(len, chunks):
            while left:
                rest, best = b"".join(map(vocabulary.spelling, tokens[at : at + left])), scored[at]["best"]
                if scored[at]["margin"] > NEAR_TIE and best and rest.startswith(best) and detours < MOST_DETOURS:
                    detours += 1
                    detour = [vocabulary.by_bytes[best], *vocabulary.spell(rest[len(best) :])]
                    other = [*tokens[:at], *detour, *tokens[at + left :]]
                    rescored = self.judge_all(other)
                    if sum(it["margin"] for it in rescored) < sum(it["margin"] for it in scored):
                        tokens, scored, left = other, rescored, len(detour)
                at, left = at + 1, left - 1
        return tokens, scored

    def distributions(self, tokens: list[int], listed: list[list[int]] | None) -> list[Json]:
        """The log probabilities at each place: of the tokens that are listed for it, or else of the likeliest."""
        scored = []
        for at, logits in enumerate(self.logits_before(tokens)):
            top = self.body.get("top", 0)
            ids = listed[at] if listed else mx.argpartition(-logits, top)[:top].tolist()
            if not all(0 <= token < logits.size for token in ids):
                raise ValueError("an id is not in the vocabulary")
            logprobs = mx.maximum(logits[mx.array(ids)] - mx.logsumexp(logits), -MAX_MARGIN).tolist()
            place = {"id": tokens[at], "best_id": logits.argmax().item(), "logprobs": list(zip(ids, logprobs))}
            scored.append(self.judge(tokens[at], logits) | place)
        return scored

    def score(self, reply: Json) -> Json:
        vocabulary = self.vocabulary
        if "ids" in reply:
            chunks = [reply["ids"]]
        elif "message" in reply:
            chunks = [self.message_tokens(reply["message"])]
        else:
            chunks = [vocabulary.spell(chunk.encode()) for chunk in reply["chunks"]]
            chunks.append(vocabulary.end_tokens[:1] if reply.get("stopped") else [])
        if "ids" in reply or self.body.get("top"):
            tokens = [token for chunk in chunks for token in chunk]
            scored = self.distributions(tokens, reply.get("listed"))
        else:
            tokens, scored = self.judge_chunks(chunks)
        text = b""
        for at, token in enumerate(tokens):
            wrote, best = vocabulary.spelling(token), scored[at]["best"]
            scored[at] |= {
                "at": len(text),
                "text": wrote.decode(errors="replace"),
                "best": best.decode(errors="replace"),
            }
            text += wrote
        return {"text": text.decode(errors="replace"), "tokens": scored}


def serve(name: str, port: int) -> None:
    model, tokenizer = load(name)
    vocabulary = Vocabulary(tokenizer)

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status: int, payload: Json) -> None:
            data = json.dumps(payload).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def do_GET(self) -> None:
            self.answer(200, {})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                question = Question(model, vocabulary, body)
                replies = [question.score(reply) for reply in body["replies"]]
            # A template may raise anything. Its message may hold the prompt, so only its kind is told.
            except Exception as error:  # noqa: BLE001
                self.answer(500 if isinstance(error, ArithmeticError) else 400, {"error": type(error).__name__})
            else:
                ids = {"prompt_ids": question.prompt} if body.get("top") else {}
                self.answer(200, {"prompt_tokens": len(question.prompt), "replies": replies} | ids)

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
