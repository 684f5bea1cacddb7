"""`export`: parses a call, decides what the file's inputs, weights and outputs are, and has it written."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphcell.exchange.onnx import files
from graphcell.exchange.onnx.scope import ExportError, refusal
from graphcell.exchange.onnx.translation import translate
from graphcell.exchange.onnx.writer import Term, Writer
from graphcell.extras import require
from graphcell.frontend.capture import Capture, capture
from graphcell.frontend.errors import FallbackError, warn_at
from graphcell.frontend.outside import Input
from graphcell.frontend.protocol import at_compile_time
from graphcell.ir.graph import Graph
from graphcell.ir.origin import UNKNOWN, Origin
from graphcell.ir.simplify import simplify
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.parameter_slices import whole_parameters
from graphcell.transforms.trees import children, map_tensors, with_children


def export(
    net: Callable[..., Any], *inputs: Any, file_name: str | os.PathLike[str], file_format: str = "ONNX"
) -> None:
    """Write `net(*inputs)` as an ONNX model, for inputs of these shapes and dtypes. Nothing runs or changes.

    ".onnx" is added to a `file_name` that lacks it. The file is replaced all at once. What ONNX cannot
    express raises `graphcell.exchange.ExportError`, which names the line.
    """
    arguments.function("export", "net", net)
    arguments.choice("export", "file_format", file_format, ("ONNX",))
    name = os.fspath(arguments.instance("export", "file_name", file_name, str | os.PathLike, "a path"))
    if not os.path.basename(name):
        raise ValueError(f"export needs the name of a file, got {name!r}.")
    require("onnx", "onnx")
    with whole_parameters(net):
        writer = _translated(net, [_own_tensors(input) for input in inputs])
    path = Path(name if name.lower().endswith(".onnx") else f"{name}.onnx")
    files.save(writer, getattr(net, "__name__", type(net).__name__), path)


def _own_tensors(input: Any) -> Any:
    """Each is a new tensor, since one sample may stand for several inputs."""
    if isinstance(input, (np.ndarray, Tensor)):
        return Tensor(input)
    parts = children(input)
    owned = [*map(_own_tensors, parts)]
    return input if all(map(operator.is_, parts, owned)) else with_children(input, owned)


def _translated(net: Callable[..., Any], inputs: Sequence[Any]) -> Writer:
    found, output_names = _captured(net, inputs)
    writer, parameters = Writer(), _parameter_names(net, len(inputs))
    given = {
        id(tensor): writer.term(name, tensor.dtype, tensor.shape)
        for parameter, input in zip(parameters, inputs)
        for name, tensor in _leaves(input, parameter)
        if isinstance(tensor, Tensor)
    }
    writer.body.inputs = list(given.values())
    graph = simplify(_returned_part(found, len(output_names)))
    outputs = [writer.term(name, var.dtype, var.shape) for name, var in zip(output_names, graph.outputs)]
    paths = {id(tensor): path for path, tensor in net.parameters_and_names()} if isinstance(net, Cell) else {}

    def operand(input: Input) -> Term:
        if id(input.tensor) in given:
            return given[id(input.tensor)]
        if input.argument and not isinstance(input.tensor, Parameter):  # inside an object of the user's
            name = re.sub(r"^args\[(\d+)\]", lambda found: parameters[int(found[1])], input.label)
            writer.body.inputs.append(writer.term(name, input.var.dtype, input.var.shape))
            return writer.body.inputs[-1]
        return writer.initializer(paths.get(id(input.tensor)) or _name_of(input), input.read())

    for term, output in zip(translate(writer, graph, [*map(operand, found.inputs)]), outputs):
        writer.give(term, output)
    return writer


def _name_of(input: Input) -> str:
    return getattr(input.tensor, "name", None) or input.label.removeprefix("callee.").removeprefix("net.")


def _captured(net: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Capture, list[str]]:
    """The graph, whose first results are what the call returns, and their names."""
    names: list[str] = []

    def note(*found: str) -> None:
        names[:] = found

    def call(*args: Any) -> list[Tensor]:
        leaves = _leaves(net(*map_tensors(Tensor, args)), "output")
        leaves = [(name, leaf) for name, leaf in leaves if _is_output(name, leaf)]
        at_compile_time(note, *[name for name, _ in leaves])
        return [Tensor(leaf) for _, leaf in leaves]

    try:
        found = capture(call, inputs)
    except FallbackError as error:
        raise ExportError(
            f"Cannot export to ONNX: only Python can run this, because {error.fallback}"
        ) from None
    if not names:
        raise ExportError("Cannot export to ONNX: the call returns no tensor.")
    return found, names


def _is_output(name: str, value: Any) -> bool:
    if value is None or isinstance(value, str):
        return False
    if not isinstance(value, (Tensor, np.ndarray, np.generic, bool, int, float, complex)):
        raise ExportError(
            f"Cannot export to ONNX: {name} is a {type(value).__name__}. "
            "Return tensors, alone or in tuples, lists, dicts or dataclasses."
        )
    return True


def _leaves(value: Any, name: str) -> list[tuple[str, Any]]:
    """What is in the containers of `value`, each named by the way to it."""
    if not isinstance(value, (tuple, list, dict)) and not dataclasses.is_dataclass(value):
        return [(name, value)]
    parts = children(value)
    if isinstance(value, dict):
        keys = list(value)
    elif dataclasses.is_dataclass(value):
        keys = [field.name for field in dataclasses.fields(value)]
    else:
        keys = list(getattr(value, "_fields", range(len(parts))))
    return [leaf for key, part in zip(keys, parts) for leaf in _leaves(part, f"{name}.{key}")]


def _parameter_names(net: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(
            inspect.signature(net.construct if isinstance(net, Cell) else net).parameters.values()
        )
    except ValueError:
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"input.{i}" for i in range(count)]


def _returned_part(found: Capture, count: int) -> Graph:
    """The graph without what the call leaves behind, since a file holds no state."""
    graph = found.graph
    origins = {var: node.origin for node in graph.nodes for var in node.outputs}

    def origin(position: int) -> Origin:
        return origins.get(graph.outputs[position], UNKNOWN)

    if found.updates:
        position, written = next(iter(found.updates.items()))
        raise refusal(
            f"a file holds no state, and this changes {_name_of(found.inputs[written])}. "
            "Dropout and batch normalisation stop doing so after set_train(False)",
            origin(position),
        )
    for stored in map(origin, range(count, len(graph.outputs))):
        warn_at(
            "This value is kept for after the call. The ONNX model does not keep it.",
            stored.file,
            stored.line,
        )
    return Graph(graph.inputs, graph.nodes, graph.outputs[:count])
