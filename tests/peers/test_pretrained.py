"""Published networks with their real weights, against `transformers`, PyTorch and ONNX Runtime."""

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import graphcell as gc
from graphcell import Tensor, models, nn
from tests.exchange.runtime import Exported
from tests.models.conftest import strict

__all__ = ["strict"]
pytestmark = pytest.mark.peers

DISTILGPT2, MINILM, RESNET18 = (
    "distilbert/distilgpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "timm/resnet18.a1_in1k",
)
PROMPT = "The lighthouse keeper opened the door and saw"
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums an instrument on stage, très fort.",
    "Prices fell.",
    "",
]


@pytest.fixture
def torch():
    import torch  # not at the top: these tests are collected where it is not installed

    return torch


@pytest.fixture
def transformers():
    import transformers

    return transformers


def assert_close(ours, theirs, tolerance):
    ours = ours.asnumpy() if isinstance(ours, Tensor) else ours
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=tolerance)


def tokenized(transformers, name, *texts):
    batch = transformers.AutoTokenizer.from_pretrained(name)(*texts, padding=True, return_tensors="pt")
    return batch, {key: Tensor(value.numpy()) for key, value in batch.items()}


def assert_trains_alike(torch, objective, inputs, theirs, their_loss):
    step = nn.TrainOneStepCell(
        objective, nn.SGD(objective.trainable_params(), 1e-3, momentum=0.9)
    ).set_train()
    optimizer, expected = torch.optim.SGD(theirs.parameters(), 1e-3, momentum=0.9), []
    for _ in range(5):
        optimizer.zero_grad()
        (loss := their_loss()).backward()
        optimizer.step()
        expected.append(loss.item())
    assert expected[-1] < 0.9 * expected[0]
    np.testing.assert_allclose([float(step(*inputs)) for _ in range(5)], expected, rtol=1e-3)


def test_distilgpt2_gives_the_same_logits_and_50_greedy_tokens(torch, transformers):
    ours, theirs = (
        models.GPT2.from_pretrained(DISTILGPT2),
        transformers.GPT2LMHeadModel.from_pretrained(DISTILGPT2),
    )
    prompt = models.load_tokenizer(DISTILGPT2).encode(PROMPT).ids
    expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=50, do_sample=False, eos_token_id=None)
    assert ours.generate(prompt, 50) == expected[0, len(prompt) :].tolist()
    assert gc.explain(ours, Tensor([[0]]), None, ours.new_cache(1, 128), last_only=True).compilations == 2
    assert_close(ours(Tensor(expected.numpy())), theirs(expected).logits, 1e-3)


def test_fine_tuning_distilgpt2_follows_pytorch(torch, transformers):
    ours = models.GPT2.from_pretrained(DISTILGPT2, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    theirs = transformers.GPT2LMHeadModel.from_pretrained(DISTILGPT2)
    ids, loss = torch.tensor([models.load_tokenizer(DISTILGPT2).encode(PROMPT).ids]), nn.CrossEntropyLoss()
    objective = nn.WithLossCell(ours, lambda logits, targets: loss(logits[0], targets[0]))
    inputs = Tensor(ids[:, :-1].numpy()), Tensor(ids[:, 1:].numpy())
    assert_trains_alike(torch, objective, inputs, theirs, lambda: theirs(ids, labels=ids).loss)


def embeddings(torch, bert, batch):
    mask = batch["attention_mask"][..., None]
    return torch.nn.functional.normalize((bert(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))


def test_minilm_gives_the_same_embeddings_here_and_in_onnx_runtime(torch, transformers, tmp_path):
    ours, (batch, _) = (
        models.SentenceEncoder.from_pretrained(MINILM),
        tokenized(transformers, MINILM, SENTENCES),
    )
    expected = embeddings(torch, transformers.BertModel.from_pretrained(MINILM), batch)
    assert_close(ours.encode(SENTENCES), expected, 1e-4)
    inputs = batch["input_ids"].numpy(), batch["attention_mask"].numpy()
    assert_close(Exported(tmp_path, ours, *inputs)(*inputs)[0], expected, 1e-4)


class Pairing(nn.Cell):
    """The first half of a batch should be closest to the second half, row by row."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.loss = encoder, nn.CrossEntropyLoss()

    def construct(self, ids, mask):
        vectors = self.encoder(ids, mask)
        return self.loss(20 * vectors[:2] @ vectors[2:].T, Tensor([0, 1]))


def test_fine_tuning_minilm_follows_pytorch(torch, transformers):
    ours = models.SentenceEncoder.from_pretrained(
        MINILM, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    theirs, (batch, inputs) = (
        transformers.BertModel.from_pretrained(MINILM),
        tokenized(transformers, MINILM, SENTENCES),
    )

    def their_loss():
        vectors = embeddings(torch, theirs, batch)
        return torch.nn.functional.cross_entropy(20 * vectors[:2] @ vectors[2:].T, torch.arange(2))

    assert_trains_alike(
        torch, Pairing(ours), (inputs["input_ids"], inputs["attention_mask"]), theirs, their_loss
    )


def timm_resnet(torch, name, x):
    """A forward pass straight from the checkpoint's tensors."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    F, w = torch.nn.functional, load_file(hf_hub_download(name, "model.safetensors"))

    def layer(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        y = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(
            y, *[w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        )

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({key[: len("layer1.0")] for key in w if key.startswith("layer")}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        strides, y = [1, stride, 1] if f"{block}.conv3.weight" in w else [stride, 1], x
        for i, step in enumerate(strides, 1):
            y = layer(y if i == 1 else y.relu(), f"{block}.conv{i}", f"{block}.bn{i}", step)
        if f"{block}.downsample.0.weight" in w:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def photos(net):
    return np.stack([net.preprocess(file) for file in load_sample_images().filenames])


def test_resnet18_gives_the_same_logits_here_and_in_onnx_runtime(torch, tmp_path):
    images = photos(ours := models.ResNet.from_pretrained(RESNET18))
    expected = timm_resnet(torch, RESNET18, torch.tensor(images))
    assert_close(ours(Tensor(images)), expected, 1e-3)
    assert_close(Exported(tmp_path, ours, images)(images)[0], expected, 1e-3)


def test_large_checkpoints_of_resnet_load_from_timm_and_from_transformers(torch, transformers):
    gc.set_context(mode=gc.PYNATIVE_MODE)
    images = photos(ours := models.ResNet.from_pretrained(name := "timm/resnet50.a1_in1k"))[1:]
    assert_close(ours(Tensor(images)), timm_resnet(torch, name, torch.tensor(images)), 1e-3)
    gc.set_context(mode=gc.GRAPH_MODE)
    images = photos(ours := models.ResNet.from_pretrained(name := "microsoft/resnet-50"))[1:]
    theirs = transformers.ResNetForImageClassification.from_pretrained(name)
    assert_close(logits := ours(Tensor(images)), theirs(torch.tensor(images)).logits, 1e-3)
    assert ours.config.labels[int(logits.argmax())] == theirs.config.id2label[int(logits.argmax())]


def test_large_checkpoints_of_gpt2_and_bert_load(torch, transformers):
    gc.set_context(mode=gc.PYNATIVE_MODE)
    ids, name = torch.tensor([[464, 3290, 318]]), "openai-community/gpt2"
    expected = transformers.GPT2LMHeadModel.from_pretrained(name)(ids).logits
    assert_close(models.GPT2.from_pretrained(name)(ids.numpy()), expected, 1e-3)

    batch, inputs = tokenized(transformers, name := "google-bert/bert-base-uncased", SENTENCES[:2])
    expected = transformers.BertModel.from_pretrained(name)(**batch).last_hidden_state
    assert_close(models.Bert.from_pretrained(name)(**inputs), expected, 1e-3)

    batch, inputs = tokenized(
        transformers, name := "cross-encoder/ms-marco-MiniLM-L6-v2", SENTENCES[:2], SENTENCES[1:3]
    )
    expected = transformers.BertForSequenceClassification.from_pretrained(name)(**batch).logits
    assert_close(models.BertClassifier.from_pretrained(name)(**inputs), expected, 1e-3)
