"""Models small enough to compile in a moment."""

import numpy as np

from graphcell import models

GPT2 = models.GPT2Config(vocab_size=23, n_positions=40, n_embd=8, n_layer=2, n_head=2)
BERT = models.BertConfig(
    vocab_size=23,
    hidden_size=8,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=12,
    max_position_embeddings=20,
)
RESNET = models.ResNetConfig(depths=(1, 1), widths=(4, 8), stem_width=4, num_classes=5, image_size=16)


def shaken(net, spread=0.5):
    """Every Parameter gets random values, since zeros and ones would hide mistakes."""
    generator = np.random.default_rng(0)
    for name, parameter in net.parameters_and_names():
        values = generator.normal(0, spread, parameter.shape).astype(np.float32)
        parameter.set_data(np.exp(values) if name.endswith(("variance", "gamma")) else values)
    return net
