"""MindSpore's Model and its callbacks."""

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
    LearningRateScheduler,
    LossMonitor,
    ModelCheckpoint,
    TimeMonitor,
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
