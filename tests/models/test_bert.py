import json

import numpy as np
import pytest

from graphcell import Tensor, models
from tests.models.references import BERT_OPTIONS, bert_vectors, bert_weights, dense, publish

WEIGHTS = bert_weights()
IDS, MASK = np.array([[3, 1, 4, 1], [5, 9, 2, 7]]), np.array([[1, 1, 1, 1], [1, 1, 0, 0]])


@pytest.fixture
def folder(tmp_path):
    return publish(tmp_path, BERT_OPTIONS, WEIGHTS)


def add_sentence_files(folder, pooling, kinds=("Transformer", "Pooling", "Normalize")):
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir(exist_ok=True)
    (folder / "Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 5}')
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(23)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def test_vectors_follow_the_formula_and_ignore_padding(folder):
    segments = np.array([[0, 0, 1, 1], [0, 1, 0, 0]])
    vectors = models.Bert.from_pretrained(folder)(Tensor(IDS), Tensor(MASK), Tensor(segments)).asnumpy()
    for row, length in enumerate(MASK.sum(1)):
        expected = bert_vectors(WEIGHTS, IDS[row, :length], segments[row, :length])
        np.testing.assert_allclose(vectors[row, :length], expected, atol=1e-4)


def test_the_classifier_reads_the_first_token_and_can_get_a_new_head(folder):
    pooled = np.tanh(dense(bert_vectors(WEIGHTS, IDS[0])[0], WEIGHTS, "pooler.dense"))
    logits = models.BertClassifier.from_pretrained(folder)(Tensor(IDS)).asnumpy()
    np.testing.assert_allclose(logits[0], dense(pooled, WEIGHTS, "classifier"), atol=1e-4)
    three = models.BertClassifier.from_pretrained(folder, labels=("bad", "fair", "good"))
    assert three.classifier.weight.shape == (3, 8)
    np.testing.assert_array_equal(three.pooler.weight.asnumpy(), WEIGHTS["pooler.dense.weight"])


def test_texts_are_cut_pooled_and_returned_in_their_order(folder):
    encoder = models.SentenceEncoder.from_pretrained(add_sentence_files(folder, "mean_tokens"))
    rows = [[3, 1], [5, 9, 2, 6, 5, 3, 5], [8], [9, 7, 9]]
    means = np.array([bert_vectors(WEIGHTS, row[:5]).mean(0) for row in rows])
    found = encoder.set_train().encode([" ".join(map(str, row)) for row in rows], batch_size=3)
    np.testing.assert_allclose(found, means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)
    assert encoder.encode([]).shape == (0, 8)


def test_pooling_follows_the_checkpoint_or_is_refused(folder, eager):
    add_sentence_files(folder, "cls_token", ("Transformer", "Pooling"))
    found = models.SentenceEncoder.from_pretrained(folder).encode("3 1 4")
    np.testing.assert_allclose(found, bert_vectors(WEIGHTS, [3, 1, 4])[0], atol=1e-4)
    with pytest.raises(NotImplementedError, match="max_tokens"):
        models.SentenceEncoder.from_pretrained(add_sentence_files(folder, "max_tokens"))
    with pytest.raises(NotImplementedError, match="Dense"):
        models.SentenceEncoder.from_pretrained(
            add_sentence_files(folder, "cls_token", ("Transformer", "Dense"))
        )


def test_a_classifier_cannot_encode_sentences(folder):
    with pytest.raises(TypeError, match="not a BertClassifier"):
        models.SentenceEncoder(models.BertClassifier.from_pretrained(folder))


def test_inputs_of_the_wrong_shape_are_named(folder):
    bert = models.Bert.from_pretrained(folder)
    with pytest.raises(ValueError, match=r"length from 1 to 20, got \(1, 21\)"):
        bert(np.ones((1, 21), np.int64))
    with pytest.raises(ValueError, match="attention_mask must have the shape"):
        bert(IDS, MASK[:1])
