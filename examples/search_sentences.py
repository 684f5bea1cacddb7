"""Find the sentences that mean most nearly what a query does. Needs the extra `models`."""

import argparse
from pathlib import Path

from graphcell import models

SENTENCES = [
    "The central bank raised interest rates again.",
    "Knead the dough, then let it rise for an hour.",
    "A kitten was asleep on the windowsill.",
    "The striker scored twice in the second half.",
    "Heavy rain is expected along the coast tonight.",
    "The compiler fuses these loops into one.",
    "Our train was delayed by a signal failure.",
    "She tuned her violin before the concert.",
]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--file", type=Path, help="UTF-8 text with one sentence on each line")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--top", type=int, default=3)
    options = parser.parse_args(argv)

    lines = options.file.read_text("utf-8-sig").splitlines() if options.file else SENTENCES
    sentences = [line.strip() for line in lines if line.strip()]
    encoder = models.SentenceEncoder.from_pretrained(options.model)
    encoder.normalize = True  # so that the products are cosines
    vectors = encoder.encode([options.query, *sentences])
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences), reverse=True)[: options.top]:
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
