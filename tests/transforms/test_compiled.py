import copy
import pickle

import pytest

import graphcell as gc
from graphcell import Parameter, context, jit_class, ms_class, ms_function, nn
from tests.frontend.oracle import f32, i32, mode


@ms_function
def doubled(x):
    return x * 2


class Scaled(nn.Cell):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    @ms_function
    def construct(self, x):
        return x * self.scale


def test_a_function_and_a_method_compile_in_pynative_mode_too():
    with mode(context.PYNATIVE_MODE):
        assert (Scaled(2)(f32(1)), Scaled(3)(f32(1))) == (2, 3)
        assert gc.explain(Scaled(2).construct, f32(1)).segments == 1
        assert gc.jit.to_static(lambda x, *, k: x * k)(f32(2), k=4) == 8


def test_pynative_mode_runs_construct_as_python():
    class Traced(nn.Cell):
        def construct(self, x):
            return x.asnumpy()

    context.set_context(strict=True)
    try:
        with mode(context.PYNATIVE_MODE):
            assert Traced()(f32(1)) == 1
    finally:
        context.set_context(strict=False)


def test_input_signature_is_enforced():
    compiled = ms_function(lambda x: x + 1, input_signature=f32([0, 0]))
    assert compiled(f32([1, 2])).tolist() == [2, 3]
    for wrong in (f32([1]), i32([1, 2])):
        with pytest.raises(ValueError, match="input_signature"):
            compiled(wrong)


def test_a_copy_of_a_compiled_cell_keeps_its_input_signature():
    with pytest.raises(ValueError, match="input_signature"):
        copy.deepcopy(ms_function(nn.ReLU(), input_signature=f32(0)))(f32([1]))


def test_jit_takes_a_cell_class_and_the_options_of_2_x():
    @gc.jit(fullgraph=True, jit_level="O1", capture_mode="bytecode", backend="ms_backend", dynamic=1)
    class Net(nn.Cell):
        def construct(self, x):
            return x.asnumpy()

    with mode(context.PYNATIVE_MODE), pytest.raises(gc.FallbackError, match="asnumpy"):
        Net()(f32(1))
    with pytest.raises(ValueError, match="backend must be one of"):
        gc.jit(backend="GE")
    with pytest.raises(TypeError, match="input_signature must be"):
        gc.jit(abs, 5)


def test_compiled_things_pickle_and_copy():
    net = nn.Dense(2, 1)
    want = net(f32([[1, 2]]))
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert twin(f32([[1, 2]])) == want
    assert pickle.loads(pickle.dumps(doubled)) is doubled and doubled.__name__ == "doubled"


def test_explain_gives_the_reason_for_each_recompilation():
    compiled = ms_function(lambda image, name: image + len(name))
    compiled(f32([1]), "a"), compiled(f32([1, 2]), "a")
    report = gc.explain(compiled, i32([1, 2]), "a")
    assert (report.compilations, report.segments, report.fallbacks) == (3, 1, [])
    assert "image has the dtype and shape float32[1]" in str(report) and len(report.kernels) == 1


def test_save_graphs_writes_the_ir(tmp_path):
    context.set_context(save_graphs=True, save_graphs_path=str(tmp_path / "graphs"))
    try:
        ms_function(lambda x: x - 1)(f32(1))
    finally:
        context.set_context(save_graphs=False, save_graphs_path=".")
    assert ["sub(" in file.read_text() for file in (tmp_path / "graphs").iterdir()] == [True, True]


@ms_class
class Inner:
    def __init__(self):
        self.number, self.tensor, self.weight, self.cell = 2, f32(3), Parameter(f32(4)), nn.ReLU()

    def apply(self, x):
        return self.cell(x) * self.number + self.tensor * self.weight


@jit_class
class Outer:
    def __init__(self, inner):
        self.inner = inner


def test_compiled_code_uses_an_ms_class():
    outer = Outer(Inner())

    @ms_function(strict=True)
    def function(x):
        return Outer(outer.inner).inner.apply(x), isinstance(outer.inner, Inner), isinstance(outer, Inner)

    assert function(f32(5)) == (22, True, False)
    assert gc.grad(function, None, outer.inner.weight)(f32(5)) == 3


def test_ms_class_refusals():
    with pytest.raises(TypeError, match="decorate a class"):
        ms_class(doubled)
    with pytest.raises(ValueError, match="(?s)Inner is an ms_class.*test_compiled.py"):
        ms_function(lambda: Inner().number)()

    @ms_class
    class Net(nn.Cell):
        pass

    with pytest.raises(TypeError, match="is a Cell"):
        Net()


def test_a_cell_that_overrides_call_runs_its_override_once():
    class Counted(nn.Cell):
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return super().__call__(x) + 1

        def construct(self, x):
            return x * 2

    net = Counted()
    results = [net(f32(1)), net(f32(1)), gc.jit(net)(f32(1)), gc.explain(net, f32(1)).result]
    assert ([result.item() for result in results], net.calls) == ([3] * 4, 4)
