"""Checks the replies of a run with images against Transformers, on the weights that the run's model was imported from.

Usage:
    bench run --arm a=builtin,model=HuggingFaceTB/SmolVLM-256M-Instruct --workload vision --rounds 1 --out run
    python3 scripts/check_vision.py run HuggingFaceTB/SmolVLM-256M-Instruct

Needs transformers, torch, torchvision and pillow. Transformers reads each prompt and reply in one pass, in float32. A
token's margin is the logit of Transformers' own choice less that of the token that the arm wrote. Exits 1 if a prompt
has another number of tokens, or if a margin is more than rounding explains.
"""

import argparse
import base64
import importlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

# As in bench's own verdict on the text.
LARGE_MARGIN = 0.5


@dataclass
class Exchange:
    arm: str
    messages: list[dict[str, Any]]
    images: list[Image.Image]
    prompt_tokens: int
    reply: str
    stopped: bool


def read_exchange(record: dict[str, Any]) -> Exchange:
    messages = record["request"]["body"]["messages"]
    images = []
    for message in messages:
        for part in message["content"] if isinstance(message["content"], list) else []:
            if part["type"] == "image_url":
                # A record holds only the ends of a string of over 64 KiB, which then does not decode.
                data = base64.b64decode(part.pop("image_url")["url"].partition(",")[2], validate=True)
                images.append(Image.open(io.BytesIO(data)).convert("RGB"))
                part["type"] = "image"
    reply = record["reply"]
    text = "".join(read.get("text", "") for read in reply["reads"])
    stopped = reply["outcome"]["finish_reason"] == "stop"
    return Exchange(record["arm"], messages, images, reply["usage"]["prompt_tokens"], text, stopped)


class Reference:
    def __init__(self, name: str) -> None:
        # Imported by name, so that the type check does not need gigabytes of packages.
        self.torch = importlib.import_module("torch")
        transformers = importlib.import_module("transformers")
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=self.torch.float32)

    def score(self, exchange: Exchange) -> tuple[int, list[float]]:
        """The number of tokens in the prompt, and the margin of each token of the reply."""
        tokenizer = self.processor.tokenizer
        prompt = self.processor.apply_chat_template(exchange.messages, add_generation_prompt=True)
        inputs = self.processor(text=prompt, images=exchange.images, return_tensors="pt")
        prompt_tokens = inputs["input_ids"].shape[1]
        reply = tokenizer.encode(exchange.reply, add_special_tokens=False)
        written = self.torch.tensor([reply + ([tokenizer.eos_token_id] if exchange.stopped else [])])
        inputs["input_ids"] = self.torch.cat([inputs["input_ids"], written], dim=1)
        inputs["attention_mask"] = self.torch.ones_like(inputs["input_ids"])
        with self.torch.inference_mode():
            logits = self.model(**inputs).logits[0, prompt_tokens - 1 : -1]
        margins = logits.max(dim=1).values - logits.gather(1, written.T)[:, 0]
        return prompt_tokens, margins.tolist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a directory that `bench run` wrote")
    parser.add_argument("model", help="a Hugging Face repository, or a folder of safetensors")
    arguments = parser.parse_args()
    try:
        records = [json.loads(line) for line in (arguments.run / "records.jsonl").read_text().splitlines()]
        complete = [read_exchange(record) for record in records if record["reply"]["outcome"]["status"] == "complete"]
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the replies and images of {arguments.run}: {error}")
    exchanges = [exchange for exchange in complete if exchange.images and exchange.reply]
    if not exchanges:
        parser.error(f"{arguments.run} has no reply to an image; run it with --workload vision")

    reference = Reference(arguments.model)
    failed = False
    for exchange in exchanges:
        prompt_tokens, margins = reference.score(exchange)
        holds = prompt_tokens == exchange.prompt_tokens and max(margins) < LARGE_MARGIN
        failed |= not holds
        print(
            f"{'ok' if holds else 'FAILED'}: arm {exchange.arm} read {exchange.prompt_tokens} tokens and Transformers "
            f"{prompt_tokens}; {margins.count(0)} of {len(margins)} tokens are Transformers' first choice, and the "
            f"largest margin is {max(margins):.2f}\n  {exchange.reply!r}"
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
