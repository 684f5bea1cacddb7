"""Train a small GPT on the characters of a text, and let it write.

Without a file it reads the King James Bible, from Debian's packages bible-kjv and bible-kjv-text.
"""

import argparse
import shutil
import subprocess
from pathlib import Path

import numpy as np
from tqdm import trange

import graphcell as gc
from graphcell import Tensor, models, nn


class NextCharacterLoss(nn.Cell):
    def __init__(self, model):
        super().__init__()
        self.model, self.cross_entropy = model, nn.CrossEntropyLoss()

    def construct(self, windows):
        logits = self.model(windows[:, :-1])
        return self.cross_entropy(logits.reshape(-1, logits.shape[-1]), windows[:, 1:].reshape(-1))


def read_text(file):
    if file is not None:
        return file.read_text("utf-8-sig")
    if not shutil.which("bible"):
        raise SystemExit("Name a text file, or run: apt install bible-kjv bible-kjv-text")
    return subprocess.check_output(["bible", "-l9999", "gen1:1-rev22:21"], text=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text")
    for name, default in {"steps": 2000, "batch": 16, "context": 64, "width": 128, "layers": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(argv)
    gc.set_seed(0)
    rng = np.random.default_rng(0)

    codes = np.frombuffer(read_text(options.file).encode("utf-32-le"), "<u4")
    alphabet, ids = np.unique(codes, return_inverse=True)
    training, held_out = np.split(ids, [len(ids) * 9 // 10])
    if len(held_out) <= options.context:
        raise SystemExit(f"The text has {len(ids)} characters. It needs over ten times --context.")

    def windows(part):
        starts = rng.integers(len(part) - options.context, size=(options.batch, 1))
        return Tensor(part[starts + np.arange(options.context + 1)])

    config = models.GPT2Config(
        len(alphabet), options.context, options.width, options.layers, n_head=4,
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0,
    )  # fmt: skip
    model = models.GPT2(config)
    loss = NextCharacterLoss(model)
    rates = np.interp(range(options.steps), [0, options.steps / 10, options.steps], [1e-4, 3e-3, 1e-4])
    optimizer = nn.Adam(model.trainable_params(), rates.tolist(), beta2=0.99)
    step = nn.TrainOneStepCell(loss, optimizer).set_train()
    for _ in (progress := trange(options.steps, desc="training", unit="step")):
        progress.set_postfix(loss=f"{float(step(windows(training))):.3f}", refresh=False)

    loss.set_train(False)
    bits = np.mean([float(loss(windows(held_out))) for _ in range(20)]) / np.log(2)
    print(f"Held-out loss: {bits:.2f} bits per character, of {np.log2(len(alphabet)):.2f} for a guess\n")
    written = held_out[:1].tolist()
    for _ in range(6):  # half of the context is memory, and half is new
        written += model.generate(written[-(options.context // 2) :], options.context // 2, temperature=0.7)
    print("".join(map(chr, alphabet[written])))
    return bits


if __name__ == "__main__":
    main()
