"""Strategy files, checkpoints of slices, the table and the page."""

import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn, ops
from graphcell.common.api import _cell_graph_executor as executor
from graphcell.parallel import Cluster, plan
from graphcell.train.serialization.merging import (
    build_searched_strategy,
    load_distributed_checkpoint,
    merge_sliced_parameter,
)
from tests.parallel.networks import MLP, floats, spec, strategies_of, training_step

SAMPLE = Path(__file__).with_name("strategies_v1.json")
X, LABELS = spec(64, 16), spec(64, dtype=gc.int32)
SEMI = {"devices": 4, "mode": "semi_auto_parallel"}


def test_a_version_1_file_loads_and_is_what_is_saved(tmp_path):
    loaded = plan(MLP(), floats(8, 16), **SEMI, strategy_file=SAMPLE)
    assert strategies_of(loaded, "MatMul") == [((2, 1), (2, 1)), ((2, 2), (1, 2))]
    assert loaded.verify() < 1e-12
    loaded.save_strategies(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_text() == SAMPLE.read_text()


def test_a_file_for_other_devices_gives_only_its_counts():
    found = plan(MLP(), floats(8, 16), devices=8, mode="semi_auto_parallel", strategy_file=SAMPLE)
    assert strategies_of(found, "BiasAdd") == [((2, 2), (2,))] * 2 and found.verify() < 1e-12


def test_a_searched_plan_is_reproduced_from_its_file(tmp_path):
    """Here it matters which devices share a host, which the counts alone do not say."""
    step, inputs = training_step(MLP(1024, 8192, 1024)), (spec(2048, 1024), spec(2048, dtype=gc.int32))
    options = {"devices": 4, "cluster": replace(Cluster.preset("cpu"), devices_per_host=2)}
    searched = plan(step, *inputs, **options)
    searched.save_strategies(tmp_path / "found.json")
    loaded = plan(step, *inputs, **options, mode="semi_auto_parallel", strategy_file=tmp_path / "found.json")
    assert "tensor_maps" in (tmp_path / "found.json").read_text()
    assert (loaded.strategies, loaded.step_time) == (searched.strategies, searched.step_time)


def test_the_strategies_that_a_plan_reports_are_valid(tmp_path):
    """The transpose ties both dimensions of BiasAdd to one axis of the devices, which only one can have."""
    bias_add = ops.BiasAdd()
    x, bias = floats(8, 8), gc.Parameter(floats(8))

    def symmetric(x):
        y = bias_add(x * 2, bias)
        return y + y.T

    found = plan(symmetric, x, devices=4, mode="data_parallel")
    assert strategies_of(found, "BiasAdd") == [((4, 1), (1,))]
    found.save_strategies(tmp_path / "found.json")
    assert plan(symmetric, x, **SEMI, strategy_file=tmp_path / "found.json").verify() < 1e-12


def test_an_entry_finds_its_own_use_of_a_shared_weight(tmp_path):
    dense = nn.Dense(16, 16, has_bias=False)
    plan(lambda x: dense(dense(x)), X, **SEMI).save_strategies(tmp_path / "both.json")
    document = json.loads((tmp_path / "both.json").read_text())
    document["strategies"] = [document["strategies"][1] | {"strategy": [[1, 1], [4, 1]]}]
    (tmp_path / "second.json").write_text(json.dumps(document))
    found = plan(lambda x: dense(dense(x)), X, **SEMI, strategy_file=tmp_path / "second.json")
    assert strategies_of(found, "MatMul") == [((4, 1), (1, 1)), ((1, 1), (4, 1))]


@pytest.mark.filterwarnings("ignore:device_num")
def test_a_call_that_falls_back_does_not_replace_the_file_with_a_part_of_itself(tmp_path):
    class Peeking(MLP):
        def construct(self, x):
            return self.first(x).asnumpy()

    context.set_auto_parallel_context(
        device_num=4, parallel_mode="semi_auto_parallel", strategy_ckpt_save_file=str(tmp_path / "file")
    )
    with pytest.raises(gc.FallbackError, match="A strategy file needs a call that compiles whole"):
        Peeking().set_auto_parallel()(floats(2, 16))
    assert not (tmp_path / "file").exists()


def test_the_ranks_checkpoints_of_slices_are_merged(tmp_path):
    strategies, files = str(tmp_path / "strategies.json"), [tmp_path / f"{rank}.ckpt" for rank in range(4)]
    context.set_auto_parallel_context(
        device_num=4, parallel_mode="semi_auto_parallel", strategy_ckpt_save_file=strategies
    )
    net = MLP().shard_matmuls(2, 2)
    net.first.matmul.shard(((1, 2), (2, 2)))
    wholes = {name: each.asnumpy() for name, each in net.parameters_dict().items()}
    for rank, file in enumerate(files):
        context.set_auto_parallel_context(global_rank=rank)
        executor.compile(net, X, auto_parallel_mode=True)
        gc.save_checkpoint(net, file)
    slices = [gc.load_checkpoint(file)["first.weight"] for file in files]
    strategy = build_searched_strategy(strategies)
    assert strategy["first.weight"] == net.parameter_layout_dict["first.weight"]
    merged = merge_sliced_parameter(slices, strategy)
    np.testing.assert_array_equal(merged.asnumpy(), wholes["first.weight"], strict=True)
    assert merge_sliced_parameter([merged] * 4, strategy).shape == (32, 16)  # as a job's checkpoints have it
    assert merge_sliced_parameter(slices).shape == (64, 8)
    with pytest.raises(ValueError, match=r"needs 4 slices of the shape \(16, 8\), got 3"):
        merge_sliced_parameter(slices[1:], strategy)
    for target in (MLP(), net):
        load_distributed_checkpoint(target, files, train_strategy_filename=strategies)
        for name, parameter in target.parameters_dict().items():
            np.testing.assert_array_equal(parameter.asnumpy(), wholes[name], strict=True)


def test_a_file_from_training_fills_in_what_the_bare_net_does_not_set(tmp_path):
    path = str(tmp_path / "strategies.json")
    context.set_auto_parallel_context(
        device_num=4, parallel_mode="semi_auto_parallel", strategy_ckpt_save_file=path
    )
    training_step(MLP().shard_megatron(1, 4)).set_auto_parallel().compile(X, LABELS)
    context.set_auto_parallel_context(strategy_ckpt_save_file="", strategy_ckpt_load_file=path)
    net = MLP().set_auto_parallel()
    net.second.matmul.shard(((2, 2), (1, 2)))
    net.compile(X)
    found = [rows for name, rows in executor._get_shard_strategy(net).items() if "MatMul" in name]
    assert found == [[[1, 1], [4, 1]], [[2, 2], [1, 2]]]


def test_a_misspelt_entry_is_not_dropped_silently(tmp_path):
    (tmp_path / "edited.json").write_text(SAMPLE.read_text().replace('"MatMul"', '"matmul"', 1))
    with pytest.warns(UserWarning, match="the 'matmul' of first.weight"):
        plan(MLP(), X, **SEMI, strategy_file=tmp_path / "edited.json")


def test_an_unknown_key_or_a_bad_strategy_is_traced_to_the_file(tmp_path):
    for old, new, message in [
        ('"strategy"', '"out_stratgy": [], "strategy"', "edited.json: entry 1 has the key 'out_stratgy'"),
        ('"strategy": [[', '"strategy": [[7', "comes from the file .*edited.json"),
    ]:
        (tmp_path / "edited.json").write_text(SAMPLE.read_text().replace(old, new, 1))
        with pytest.raises(RuntimeError, match=message):
            plan(MLP(), X, **SEMI, strategy_file=tmp_path / "edited.json")


def test_a_file_saved_by_an_editor_on_windows_loads(tmp_path):
    (tmp_path / "edited.json").write_text(SAMPLE.read_text(), encoding="utf-16", newline="\r\n")
    assert strategies_of(plan(MLP(), X, **SEMI, strategy_file=tmp_path / "edited.json"), "ReLU") == [
        ((2, 2),)
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "line 2"),
        (lambda text: "[" * 100_000, "Cannot load"),
        (lambda text: "[]", "not a JSON object"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "reads version 1"),
        (lambda text: text.replace("[[2, 2]]", "[[2.0, 2]]"), "entry 3 needs"),
        (lambda text: text.replace("[[0, 1], [1]]", "[[0, 1], [-1]]"), "entry 5 has .* delete them"),
        (lambda text: text.replace("[[0, 1], [1]]", "[[0, 1], [0]]"), "BiasAdd cannot use its tensor maps"),
        (lambda text: text.replace("[[0, 1], [1]]", "[[1, 1], [1]]"), "names different axes"),
        (lambda text: text.replace('"devices": 4', '"devices": 8'), "of the file's 8 devices"),
        (lambda text: text.replace("[32, 16]", "[31, 16]"), "layout 1 cannot cut"),
        (lambda text: text.replace("[[2, 2]]", "[[3, 2]]"), "ReLU cannot split unevenly"),
        (
            lambda text: text.replace("first", "1").replace("second", "2").replace("relu", "3"),
            "for another net",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(change, message, tmp_path):
    (tmp_path / "bad.json").write_text(change(SAMPLE.read_text()))
    with pytest.raises(RuntimeError, match=message):
        plan(MLP(), X, **SEMI, strategy_file=tmp_path / "bad.json")


def test_the_table_traces_each_collective_to_its_line():
    text = str(plan(MLP().shard_megatron(1, 4), X, **SEMI))
    (row,) = [line for line in text.splitlines() if line.startswith("all_reduce")]
    assert "float32[64, 8]" in row and "3 KiB" in row and row.endswith("return self.second(hidden)")
    assert "((1, 4), (1, 4))" in text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_users_names_stay_text(tmp_path):
    name = '<img src=x onerror="alert(1)">'
    dense = type(name, (nn.Dense,), {})(16, 8)
    dense.matmul.shard(((1, 4), (1, 4))).name = "<script>"
    plan(training_step(nn.SequentialCell([dense])), X, LABELS, **SEMI).to_html(tmp_path / "plan.html")
    page = Page((tmp_path / "plan.html").read_text(encoding="utf-8"))
    assert name in page.text and "<script>" in page.text and "reduce_scatter" in page.text
    assert "svg" in page.tags and page.tags.isdisjoint({"img", "script", "link"})
    assert page.attributes.isdisjoint({"src", "href", "onerror"})
