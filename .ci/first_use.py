"""What a fresh install with no extras and no compiler must do. `.ci/installed` runs it."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import numpy as np

import graphcell as gc
from graphcell import nn

package = Path(gc.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
assert "LICENSE" in [file.name for file in importlib.metadata.files("graphcell")]
assert not any(map(shutil.which, ("cc", "gcc", "clang", "ld", "as")))

gc.set_seed(0)
gc.set_context(strict=True)
points = np.random.default_rng(0).uniform(-1, 1, (256, 2)).astype(np.float32)
x, quadrant = gc.Tensor(points), gc.Tensor((points.prod(1) > 0).astype(np.int32))
net = nn.SequentialCell(nn.Dense(2, 32), nn.ReLU(), nn.Dense(32, 2))
step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), nn.Adam(net.trainable_params(), 0.02))
for _ in range(300):
    step(x, quadrant)
accuracy = (net(x).asnumpy().argmax(1) == quadrant.asnumpy()).mean()
assert accuracy > 0.95, accuracy
print(f"Python {sys.version.split()[0]}, NumPy {np.__version__}: trained to an accuracy of {accuracy:.1%}")


class Fitted(gc.train.TrainingCell):
    def __init__(self):
        super().__init__()
        self.net = net

    def training_step(self, batch, batch_idx):
        return self.net(batch).sum()

    def configure_optimizers(self):
        return nn.SGD(self.trainable_params())


needs_extra = {
    "mpi": lambda: gc.Trainer(max_epochs=1, accelerator="ddp_cpu", num_processes=2).fit(Fitted(), [points]),
    "data": lambda: gc.dataset.vision.Decode()(np.zeros(8, np.uint8)),
    "models": lambda: gc.models.GPT2.from_pretrained("distilbert/distilgpt2"),
    "onnx": lambda: gc.export(net, x, file_name="net", file_format="ONNX"),
    "cuda": lambda: x.to("gpu"),
}
for extra, use in needs_extra.items():
    try:
        use()
    except (ImportError, RuntimeError) as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        raise AssertionError(f"this worked without the extra {extra!r}")
