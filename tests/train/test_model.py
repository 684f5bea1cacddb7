"""MindSpore's Model and its callbacks."""

import types

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn
from graphcell.train import DatasetHelper, Model
from graphcell.train.callback import (
    Callback,
    CheckpointConfig,
    EarlyStopping,
    History,
    LambdaCallback,
    LearningRateScheduler,
    LossMonitor,
    ModelCheckpoint,
    TimeMonitor,
    checkpoint_series,
)
from tests.train.regression import (
    MOMENTUM,
    RATE,
    START,
    Regression,
    assert_weight,
    batches,
    descended,
    loss_of,
    samples,
)

DATA = batches(12)


def model_of(net, **options):
    return Model(net, nn.MSELoss(), nn.Momentum(net.trainable_params(), RATE, MOMENTUM), **options)


def test_train_eval_and_predict_compile(strict):
    net, (x, y) = Regression(), samples(12)
    model, weight = model_of(net, metrics={"mae", "loss"}), descended(DATA * 2)
    dataset = gc.dataset.NumpySlicesDataset((x, y), ["x", "y"], shuffle=False).batch(4)
    model.train(2, dataset)
    assert net.training
    assert_weight(net, weight)
    expected = {"mae": np.abs(x @ weight - y).mean(), "loss": loss_of(weight, x, y)}
    assert model.eval(dataset) == pytest.approx(expected, rel=1e-4)
    assert not net.training
    np.testing.assert_allclose(model.predict(Tensor(x)).asnumpy(), x @ weight, atol=1e-5)


def test_callbacks_see_mindspores_counts_and_may_stop_the_run(eager):
    class Watching(Callback):
        events = []

        def begin(self, context):
            self.events.append(context.original_args().batch_num)

        def step_end(self, context):
            run = context.original_args()
            self.events.append((run.cur_epoch_num, run.cur_step_num))
            self.loss = float(run.net_outputs)
            if run.cur_step_num == 4:
                context.request_stop()

        def on_train_epoch_end(self, context):
            self.events.append("epoch")

        def end(self, context):
            self.events.append(type(context.original_args().train_network))

    watching = Watching()
    model_of(Regression()).train(5, DATA, watching)
    assert watching.events == [3, (1, 1), (1, 2), (1, 3), "epoch", (2, 4), "epoch", nn.TrainOneStepCell]
    assert watching.loss == pytest.approx(loss_of(descended(DATA), *DATA[0]), rel=1e-4)


def test_monitors_print_and_a_loss_that_is_not_finite_raises(eager, capsys):
    model = model_of(Regression())
    model.train(2, DATA, [LossMonitor(4), TimeMonitor()])
    lines = capsys.readouterr().out.splitlines()
    assert [line[:11] for line in lines] == ["epoch time:", "epoch: 2 st", "epoch time:"]
    assert float(lines[1].removeprefix("epoch: 2 step: 1, loss is ")) == pytest.approx(
        loss_of(descended(DATA), *DATA[0]), rel=1e-4
    )
    with pytest.raises(ValueError, match="Invalid loss"):
        model.train(1, [(DATA[0][0] * np.nan, DATA[0][1])], LossMonitor())


def test_checkpoints_are_numbered_and_an_earlier_runs_stay(tmp_path, eager):
    for _ in range(2):
        saver = ModelCheckpoint("net", str(tmp_path), CheckpointConfig(2, keep_checkpoint_max=2))
        model_of(Regression()).train(3, DATA, [saver])
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["net-3_2.ckpt", "net-3_3.ckpt", "net_1-3_2.ckpt", "net_1-3_3.ckpt"]
    net = Regression()
    assert "moments.weight" in gc.load_checkpoint(saver.latest_ckpt_file_name, net)
    assert_weight(net, descended(DATA * 3))


def test_fit_evaluates_and_stops_early(eager):
    net, history, far = Regression(), History(), [(DATA[0][0], DATA[0][0] @ START)]
    stopping = EarlyStopping("mae", patience=1, baseline=1e-3)
    model_of(net, metrics={"mae"}).fit(9, DATA, far, valid_frequency=2, callbacks=[history, stopping])
    assert history.epoch == {"epoch": [1, 2]}
    error = np.abs(far[0][0] @ (descended(DATA * 2) - START)).mean()
    assert history.history["mae"] == [pytest.approx(error, rel=1e-4)]


def test_a_callback_may_evaluate_and_set_the_rate(eager):
    class Evaluating(Callback):
        def step_end(self, context):
            assert net.training and model.eval(DATA)["mae"] > 0

    net = Regression()
    model = model_of(net, metrics={"mae"})
    model.train(1, DATA, [Evaluating(), LearningRateScheduler(lambda rate, step: rate / 2)])
    assert_weight(net, descended(DATA, rates=[RATE, RATE / 2, RATE / 4]))


def test_a_network_that_trains_itself_and_an_eval_network(eager):
    net = Regression()
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Momentum([net.weight], RATE, MOMENTUM))
    evaluation = nn.WithEvalCell(net, nn.MSELoss())
    model = Model(step, eval_network=evaluation, eval_indexes=[0, 1, 2], metrics={"error": nn.MSE()})
    model.train(1, DATA)
    assert model.eval(DATA) == {"error": pytest.approx(loss_of(descended(DATA), *samples(12)), rel=1e-4)}


def test_loss_scaling_leaves_the_result_as_it_was(eager):
    net = Regression()
    model_of(net, loss_scale_manager=gc.DynamicLossScaleManager(2**10)).train(1, DATA, LossMonitor(0))
    assert_weight(net, descended(DATA))


def test_each_call_of_train_shuffles_anew_and_an_endless_dataset_has_epochs(eager):
    class Firsts(Callback):
        seen = []

        def step_end(self, context):
            self.seen.append(context.original_args().train_dataset_element[1].tolist())

    model, dataset = model_of(Regression()), gc.dataset.NumpySlicesDataset(samples(32), ["x", "y"]).batch(32)
    for epochs, data in (1, dataset), (1, dataset), (2, dataset.repeat()):
        model.train(epochs, data, Firsts())
    first, second, third, fourth = Firsts.seen
    assert first != second and third != fourth


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="metrics"):
        model_of(Regression()).eval(DATA)
    with pytest.raises(ValueError, match="loss_fn or an eval_network"):
        Model(Regression(), metrics={"mae"})
    with pytest.raises(TypeError, match="Model got an unexpected keyword argument 'level'"):
        Model(Regression(), level="O2")
    with pytest.raises(TypeError, match="Callback"):
        model_of(Regression()).train(1, DATA, [print])
    with pytest.raises(ValueError, match="sink_size"):
        DatasetHelper(DATA, sink_size=0)


def test_a_positive_sink_size_sets_the_steps_of_an_epoch():
    class Noting(nn.Cell):
        def construct(self, x):
            seen.append(x.item())
            return x

    class EpochEnds(gc.train.Callback):
        def epoch_end(self, run_context):
            seen.append("end")

    seen = []
    gc.Model(Noting()).train(2, [np.float32([k]) for k in range(3)], [EpochEnds()], sink_size=2)
    assert seen == [0, 1, "end", 2, 0, "end"]


def test_a_series_of_checkpoints_goes_on_after_a_run_that_failed(tmp_path, eager):
    model, saver = model_of(Regression()), ModelCheckpoint("net", str(tmp_path), CheckpointConfig(2))
    with pytest.raises(ValueError, match="Invalid loss"):
        model.train(1, [*DATA, (DATA[0][0] * np.nan, DATA[0][1])], [LossMonitor(0), saver])
    model.train(1, DATA, saver)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["net-1_2", "net_1-1_2", "net_1-1_3"]


def test_checkpoints_by_time_hold_what_the_config_asks_for(tmp_path, eager, monkeypatch):
    with pytest.warns(UserWarning, match="seconds has no effect unless save_checkpoint_steps is 0"):
        CheckpointConfig(save_checkpoint_seconds=30)
    now, net = [0], Regression()
    monkeypatch.setattr(checkpoint_series, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    clock = LambdaCallback(step_begin=lambda context: now.__setitem__(0, now[0] + 20))
    config = CheckpointConfig(0, 30, 0, 2, saved_network=net, append_info=["step_num", {"note": "a"}])
    saver = ModelCheckpoint("net", str(tmp_path), config)
    model_of(net).train(3, DATA, [clock, saver])
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["net-2_1", "net-3_3"]
    saved = gc.load_checkpoint(saver.latest_ckpt_file_name)
    assert list(saved) == ["weight", "step_num", "note"] and int(saved["step_num"]) == 9


def test_early_stopping_reads_any_kind_of_number_and_restores_the_best_weights(eager):
    class Rising(nn.MAE):
        values = iter(np.float32([1, 2]))

        def eval(self):
            return next(self.values)

    net, stopping = Regression(), EarlyStopping("rising", patience=1, restore_best_weights=True)
    model_of(net, metrics={"rising": Rising()}).fit(9, DATA, DATA, callbacks=stopping, initial_epoch=3)
    assert_weight(net, descended(DATA))
    assert stopping.stopped_epoch == 4


def test_a_model_that_only_evaluates_takes_an_amp_level(eager):
    net, x = nn.Dense(1, 1, "ones"), np.float32([[1.0001]])
    model = Model(net, amp_level="O2", keep_batchnorm_fp32=False)
    assert model.predict(x).tolist() == [[1]] and model.predict_network is net
    with pytest.raises(ValueError, match="`optimizer`"):
        Model(model_of(Regression()).train_network, amp_level="O2")
    with pytest.raises(ValueError, match="eval_network"):
        model_of(Regression(), eval_indexes=[1, 0, 2])


def test_layouts_are_inferred_with_no_step_taken():
    net = nn.Dense(4, 8, has_bias=False)
    net.matmul.shard(((1, 1), (2, 1)))
    x, y, before = np.ones((2, 4), np.float32), np.ones((2, 8), np.float32), net.weight.tolist()
    gc.set_auto_parallel_context(parallel_mode="semi_auto_parallel", device_num=2, full_batch=True)
    try:
        model = model_of(net)
        layouts = model.infer_train_layout([(x, y)]), model.infer_predict_layout(x)
    finally:
        gc.reset_auto_parallel_context()
    assert [layout["weight"][2] for layout in layouts] == [[4, 4]] * 2 and net.weight.tolist() == before


def test_a_subclass_with_mindspore_2s_hooks_reaches_its_base_through_super(tmp_path, eager, capsys):
    class Saving(ModelCheckpoint):
        def begin(self, context):
            pass

        def on_train_step_end(self, context):
            super().on_train_step_end(context)

    class Timing(TimeMonitor):
        def on_train_epoch_end(self, context):
            super().on_train_epoch_end(context)

    model_of(Regression()).train(
        1, DATA[:2], [Saving("net", str(tmp_path)), Timing(), gc.train.ProgressBar()]
    )
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["net-1_1", "net-1_2"]
    printed = capsys.readouterr()
    assert printed.out.count("epoch time") == 1 and "2/2" in printed.err


def test_batches_that_are_not_pairs_are_refused_by_name():
    model = model_of(Regression(), metrics={"mae"})
    with pytest.raises(ValueError, match=r"batches of \(data, label\), and got one of 1 column"):
        model.train(1, samples(4))
    with pytest.raises(ValueError, match="one of 4 column"):
        model.eval([samples(4) * 2])


def test_training_with_a_loss_and_no_optimizer_is_warned_of(eager):
    with pytest.warns(UserWarning, match="no optimizer"):
        Model(Regression(), nn.MSELoss()).train(1, DATA)
