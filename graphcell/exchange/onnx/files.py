"""Stores what a Writer holds, through the `onnx` package."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from graphcell.atomic import replacing
from graphcell.exchange.onnx.writer import Body, Operator, Term, Writer
from graphcell.extras import require
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.types import StackDType
from graphcell.ir.values import NDArray

OPSET = 20
_IR_VERSION = 9  # the oldest that has this opset, so that old runtimes load the file
_MOST_BYTES = 2**31 - 2**26  # protobuf stops at 2 GiB, and the operators need some of that
_SMALL_BYTES = 1024  # shapes and axes must stay in the model


def save(writer: Writer, name: str, path: Path) -> None:
    used = writer.body.prune()
    arrays = {name: array for name, array in writer.initializers.items() if name in used}
    with replacing(path) as draft:
        if sum(array.nbytes for array in arrays.values()) <= _MOST_BYTES:
            model = _model(writer.body, name, (_tensor(*item) for item in arrays.items()))
        else:
            beside = path.with_name(f"{path.name}.data")
            with replacing(beside) as weights, open(weights, "wb") as file:
                model = _model(writer.body, name, (_outside(*item, file, beside) for item in arrays.items()))
        draft.write_bytes(model.SerializeToString())


def _onnx() -> Any:
    return require("onnx", "onnx")


def _model(body: Body, name: str, initializers: Iterable[Any]) -> Any:
    helper = _onnx().helper
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        _graph(body, name), opset_imports=opsets, ir_version=_IR_VERSION, producer_name="graphcell"
    )
    for tensor in initializers:
        model.graph.initializer.add().CopyFrom(tensor)
    return model


def _tensor(name: str, array: NDArray) -> Any:
    return _onnx().helper.make_tensor(
        name, _element_type(dtypes.from_numpy(array.dtype)), array.shape, array.tobytes(), raw=True
    )


def _outside(name: str, array: NDArray, file: BinaryIO, path: Path) -> Any:
    if array.nbytes <= _SMALL_BYTES:
        return _tensor(name, array)
    proto = _onnx().TensorProto
    element = _element_type(dtypes.from_numpy(array.dtype))
    tensor = proto(name=name, data_type=element, dims=array.shape, data_location=proto.EXTERNAL)
    for key, value in {"location": path.name, "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(array.tobytes())
    return tensor


def _element_type(dtype: DType) -> int:
    name = (dtype.element.dtype if isinstance(dtype, StackDType) else dtype).name
    return getattr(_onnx().TensorProto, {"float32": "float", "float64": "double"}.get(name, name).upper())


def _declared(term: Term) -> Any:
    shape = [None if size < 0 else size for size in term.shape]
    return _onnx().helper.make_tensor_value_info(term.name, _element_type(term.dtype), shape)


def _graph(body: Body, name: str) -> Any:
    inputs, outputs = [*map(_declared, body.inputs)], [*map(_declared, body.outputs)]
    return _onnx().helper.make_graph([*map(_node, body.operators)], name, inputs, outputs)


def _node(operator: Operator) -> Any:
    def stored(name: str, value: Any) -> Any:
        if isinstance(value, Body):
            return _graph(value, name)
        return _element_type(value) if isinstance(value, DType) else value

    attributes = {name: stored(name, value) for name, value in operator.attributes.items()}
    # A runtime's error names the node that failed.
    name = operator.outputs[0] + (f": {operator.failure}" if operator.failure else "")
    return _onnx().helper.make_node(operator.kind, operator.inputs, operator.outputs, name, **attributes)
