import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, models, nn
from graphcell.models.generation import Sampler
from tests.models import tiny
from tests.models.references import GPT2_OPTIONS, gpt2_logits, gpt2_weights, publish

WEIGHTS = gpt2_weights()


@pytest.fixture
def model(tmp_path):
    return models.GPT2.from_pretrained(publish(tmp_path, GPT2_OPTIONS, WEIGHTS))


def greedy(prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(gpt2_logits(WEIGHTS, ids)[-1].argmax()))
    return ids[len(prompt) :]


def test_logits_follow_the_formula_wherever_the_padding_is(model):
    expected = gpt2_logits(WEIGHTS, [3, 1, 4])
    np.testing.assert_allclose(model(np.array([[3, 1, 4]])).asnumpy()[0], expected, atol=1e-4)
    ids, mask = np.array([[9, 3, 1, 4], [3, 1, 4, 9]]), np.array([[0, 1, 1, 1], [1, 1, 1, 0]])
    logits = model(Tensor(ids), Tensor(mask)).asnumpy()
    np.testing.assert_allclose(logits[mask == 1], np.tile(expected, (2, 1)), atol=1e-4)
    assert np.isfinite(logits).all()


def test_generation_compiles_once_for_prompts_and_once_for_steps(model):
    for prompt in ([3], [5, 9, 2, 6, 5], list(range(16))):
        assert model.generate(prompt, 20) == greedy(prompt, 20)
    report = gc.explain(model, Tensor([[1]]), None, model.new_cache(1, 128), last_only=True)
    assert (report.compilations, report.segments) == (2, 1)


def test_a_cache_gives_the_logits_of_the_whole_text_until_it_is_full(model):
    cache, ids = model.new_cache(1, 6), [3, 1, 4, 1, 5, 9]
    pieces = [model(Tensor([ids[start : start + 2]]), cache=cache).asnumpy()[0] for start in (0, 2, 4)]
    np.testing.assert_allclose(np.vstack(pieces), gpt2_logits(WEIGHTS, ids), atol=1e-4)
    with pytest.raises(IndexError):
        model(Tensor([[2, 6]]), cache=cache)
    assert int(cache.length) == 6


def test_the_cache_is_filled_in_half_precision_too(model):
    cache, ids = model.to_float(gc.float16).new_cache(1, 4), [3, 1, 4, 1]
    pieces = [model(Tensor([ids[start : start + 2]]), cache=cache).asnumpy()[0] for start in (0, 2)]
    np.testing.assert_allclose(np.vstack(pieces), gpt2_logits(WEIGHTS, ids), atol=0.05)


def test_a_stream_refuses_a_bad_prompt_before_it_is_read():
    with pytest.raises(ValueError, match="at least one token"):
        models.GPT2(tiny.GPT2).stream([], 5)


def test_a_batch_of_prompts_continues_each_as_it_would_alone(model, eager):
    prompts = [[3], [5, 9, 2, 6, 5], list(range(20)) + [7] * 10]
    expected = [greedy(prompt, 10) for prompt in prompts]
    model.set_train()
    assert model.generate(prompts, 10) == expected
    assert model.dropout.training
    stop = expected[0][-1]
    cut = [tokens[: tokens.index(stop)] if stop in tokens else tokens for tokens in expected]
    assert model.generate(prompts, 10, stop_token=stop) == cut
    assert list(model.stream(prompts[1], 10)) == expected[1]
    assert model.generate(Tensor([prompts[1]]), 0) == [[]]


def test_sampling_repeats_with_a_seed_or_with_set_seed(model, eager):
    def sample(seed=None):
        return model.generate([3], 8, temperature=3.0, seed=seed)

    assert sample(1) == sample(1) != sample(2)
    gc.set_seed(4)
    first, second = sample(), sample()
    gc.set_seed(4)
    assert sample() == first != second


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1, None, None, [1, 4, 2, 3]),
        (0.5, None, None, [1, 16, 4, 9]),
        (1, 3, None, [0, 4, 2, 3]),
        (1, 3, 0.75, [0, 4, 0, 3]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(temperature, top_k, top_p, weights):
    sampler, logits = Sampler(temperature, top_k, top_p, seed=0), np.log(np.float32([1, 4, 2, 3]))
    shares = np.bincount([sampler(logits) for _ in range(2000)], minlength=4) / 2000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.035)
    assert not shares[np.equal(weights, 0)].any()


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ([], {}, ValueError, "at least one token"),
        ("text", {}, TypeError, "list of token ids"),
        ([1.5], {}, TypeError, "list of token ids"),
        ([1, -1], {}, IndexError, "id -1"),
        ([1] * 36, {}, ValueError, "40 positions"),
        ([1], {"top_k": 3}, ValueError, "temperature above 0"),
        ([1], {"temperature": 1, "top_p": 0}, ValueError, "top_p"),
    ],
)
def test_bad_requests_are_refused(prompt, options, error, message):
    with pytest.raises(error, match=message):
        models.GPT2(tiny.GPT2).generate(prompt, 5, **options)


def test_it_learns_a_sequence_by_heart():
    gc.set_seed(0)
    model = models.GPT2(models.GPT2Config(vocab_size=10, n_positions=16, n_embd=16, n_layer=1, n_head=2))
    ids, loss = Tensor([[3, 1, 4, 1, 5, 9, 2, 6]]), nn.CrossEntropyLoss()
    objective = nn.WithLossCell(model, lambda logits, targets: loss(logits[0], targets[0]))
    step = nn.TrainOneStepCell(objective, nn.Adam(model.trainable_params(), 0.02)).set_train()
    for _ in range(150):
        step(ids[:, :-1], ids[:, 1:])
    gc.set_context(mode=gc.PYNATIVE_MODE)
    assert model.generate([3], 7) == [1, 4, 1, 5, 9, 2, 6]
