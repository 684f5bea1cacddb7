"""Continue a text with a pretrained GPT-2. Needs the extra `models`."""

import argparse

from tokenizers.decoders import DecodeStream

import graphcell as gc
from graphcell import models


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper opened the door and saw")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hub, or a folder")
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args(argv)

    if options.seed is not None:
        gc.set_seed(options.seed)
    model, tokenizer = models.GPT2.from_pretrained(options.model), models.load_tokenizer(options.model)
    end = tokenizer.token_to_id("<|endoftext|>")
    tokens = model.stream(
        tokenizer.encode(options.prompt).ids or [end],
        options.tokens,
        temperature=options.temperature,
        top_k=40 if options.temperature else None,
        stop_token=end,
    )
    decoder = DecodeStream()  # one character may take several tokens
    print(options.prompt, end="", flush=True)
    for token in tokens:
        print(decoder.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
