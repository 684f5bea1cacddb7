"""Strategy files, the table and the page."""

import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

import graphcell as gc
from graphcell import context, nn
from graphcell.common.api import _cell_graph_executor as executor
from graphcell.parallel import plan
from tests.parallel.networks import MLP, spec, strategies_of, training_step

SAMPLE = Path(__file__).with_name("strategies_v1.json")
X, LABELS = spec(64, 16), spec(64, dtype=gc.int32)
SEMI = {"devices": 4, "mode": "semi_auto_parallel"}


def test_a_version_1_file_loads_and_is_what_is_saved(tmp_path):
    written = plan(MLP().shard_megatron(2, 2), X, **SEMI)
    assert plan(MLP(), X, **SEMI, strategy_file=SAMPLE).strategies == written.strategies
    written.save_strategies(tmp_path / "saved.json")
    assert json.loads((tmp_path / "saved.json").read_text()) == json.loads(SAMPLE.read_text())


def test_a_searched_plan_is_reproduced_from_its_file(tmp_path):
    step = training_step(MLP(16, 4096))
    searched = plan(step, X, LABELS, devices=4, cluster="cpu")
    searched.save_strategies(tmp_path / "found.json")
    loaded = plan(step, X, LABELS, **SEMI, cluster="cpu", strategy_file=tmp_path / "found.json")
    assert searched.collectives and loaded.strategies == searched.strategies
    assert loaded.step_time == pytest.approx(searched.step_time, rel=0.05)  # a file has no device order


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
