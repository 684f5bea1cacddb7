"""Walks a graph and its regions, and decides which values are stored and which stay formulas."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from graphcell.backend.attention.lowering import lower_attention
from graphcell.backend.attention.recognition import attention
from graphcell.backend.loops.expressions import Buffer, loads
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula
from graphcell.backend.lowering.fusion import outer_axis
from graphcell.backend.lowering.reductions import reduce
from graphcell.backend.lowering.rules import RULES
from graphcell.backend.schedule import Branch, Check, Exchange, Log, Loop, Pop, Push, Schedule
from graphcell.ir.graph import Graph, Node
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import control, effects, elementwise, messages, sources, stacks
from graphcell.ir.values import NDArray, Var

_LARGE = 1 << 14  # elements
_REPEATED_COST = 8


def can_lower(primitive: Primitive) -> bool:
    return primitive.scalar is not None or primitive.name in RULES or primitive in _STEPS


def lower(graph: Graph, updates: Mapping[int, int], lanes: int, on_gpu: bool = False) -> Schedule:
    """`updates` maps an output's position to that of the input which receives it."""
    inputs = tuple(map(_buffer_for, graph.inputs))
    targets = [
        inputs[updates[i]] if i in updates else _buffer_for(var) for i, var in enumerate(graph.outputs)
    ]
    updated = [inputs[position] for position in updates.values()]
    lowering, block = _Lowering(graph), Block(lanes, on_gpu, protected=updated)
    lowering.run_into(block, graph, _contents(inputs, graph.inputs), targets)
    outputs = tuple(target for i, target in enumerate(targets) if i not in updates)
    return Schedule(block.finish(), inputs, outputs, frozenset(updated), lowering.constants)


def _reads_once(primitive: Primitive) -> bool:
    """Whether it goes once over an operand, in any order. A convolution does so to pad its image."""
    return primitive.scalar is not None or primitive.name.startswith("reduce_") or "conv" in primitive.name


def _is_cheaper_to_repeat(x: Formula) -> bool:
    """Whether it is a little arithmetic on one large array, which costs less than writing a second one."""
    if x.is_cheap or x.size < _LARGE or x.cost > _REPEATED_COST:
        return x.is_cheap
    return sum(4 * load.buffer.size > x.size for load in loads([x.flat(outer_axis(x.size).position)])) <= 1


def _buffer_for(var: Var) -> Buffer:
    return Buffer(var.dtype, var.type.size)


def _contents(buffers: Sequence[Buffer], variables: Sequence[Var]) -> list[Formula]:
    return [formulas.stored(buffer, var.shape) for buffer, var in zip(buffers, variables)]


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.sites = {node: site for site, node in enumerate(graph.walk())}
        self.constants: dict[Buffer, NDArray] = {}

    def run_into(
        self, block: Block, graph: Graph, arguments: Sequence[Formula], targets: Sequence[Buffer]
    ) -> None:
        block.assign(dict(zip(targets, self.run(block, graph, arguments, dict(zip(graph.outputs, targets))))))

    def run(
        self, block: Block, graph: Graph, arguments: Sequence[Formula], targets: Mapping[Var, Buffer]
    ) -> list[Formula]:
        values = dict(zip(graph.inputs, arguments))
        users = Counter(var for node in graph.nodes for var in set(node.inputs))
        viewed = {var for node in graph.nodes if not _reads_once(node.primitive) for var in node.inputs}
        for node in graph.nodes:
            block.site = self.sites[node]
            results = self.node(block, node, [block.latest(values[var]) for var in node.inputs])
            for var, x in zip(node.outputs, results):
                if var in targets and (users[var] == 0 or not x.is_cheap):
                    x = formulas.stored(block.buffer_of(x, replaces=targets[var]), x.shape)
                elif x.is_unwieldy:
                    x = block.store(x)
                elif users[var] > 1 and (var in viewed or not _is_cheaper_to_repeat(x)):
                    x = block.reusable(x)
                values[var] = x
        return [values[var] for var in graph.outputs]

    def node(self, block: Block, node: Node, operands: list[Formula]) -> Sequence[Formula]:
        name = node.primitive.name
        if node.primitive in _STEPS:
            return _STEPS[node.primitive](self, block, node, operands)
        (result,) = node.outputs
        if result.type.size == 0:
            return [formulas.constant(result.dtype, result.shape, 0)]
        if name in RULES:
            return [RULES[name](block, *operands, **node.params)]
        return [formulas.apply(node.primitive, *operands, result=result.dtype, **node.params)]

    def constant(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        buffer = _buffer_for(node.outputs[0])
        self.constants[buffer] = node.params["value"]
        return _contents([buffer], node.outputs)

    def cond(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        flag, arguments = block.buffer_of(operands[0]), [block.reusable(x) for x in operands[1:]]
        results = [_buffer_for(var) for var in node.outputs]
        then, otherwise = block.inner(), block.inner()
        self.run_into(then, node.params["then"], arguments, results)
        self.run_into(otherwise, node.params["otherwise"], arguments, results)
        block.add_step(Branch(flag, then.finish(), otherwise.finish()))
        return _contents(results, node.outputs)

    def while_(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        carried = [_buffer_for(var) for var in node.outputs]
        fixed = [block.reusable(x) for x in operands[len(carried) :]]
        block.assign(dict(zip(carried, operands)))
        current = _contents(carried, node.outputs)
        test, body = block.inner(), block.inner()
        (goes_on,) = self.run(test, node.params["test"], current + fixed, {})
        flag = test.keep(test.buffer_of(goes_on))
        self.run_into(body, node.params["body"], current + fixed, carried)
        block.add_step(Loop(test.finish(), flag, body.finish()))
        return current

    def check(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        (ok,) = operands
        all_ok = reduce(block, ok, range(len(ok.shape)), elementwise.minimum)
        block.add_step(Check(block.buffer_of(all_ok), block.site))
        return []

    def log(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        block.add_step(Log(tuple(map(block.buffer_of, operands)), block.site))
        return []

    def exchange(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        received = _buffer_for(node.outputs[0])
        block.add_step(Exchange(block.buffer_of(operands[0]), received, node.params["route"], block.site))
        return _contents([received], node.outputs)

    def push(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        stack, value = map(block.buffer_of, operands)
        result = _buffer_for(node.outputs[0])
        block.add_step(Push(stack, value, result))
        return _contents([result], node.outputs)

    def pop(self, block: Block, node: Node, operands: list[Formula]) -> list[Formula]:
        rest, top = map(_buffer_for, node.outputs)
        block.add_step(Pop(block.buffer_of(operands[0]), rest, top))
        return _contents([rest, top], node.outputs)


_STEPS: dict[Primitive, Callable[[_Lowering, Block, Node, list[Formula]], list[Formula]]] = {
    sources.constant: _Lowering.constant,
    control.cond: _Lowering.cond,
    control.while_: _Lowering.while_,
    effects.check: _Lowering.check,
    effects.log: _Lowering.log,
    messages.exchange: _Lowering.exchange,
    attention: lambda self, block, node, operands: lower_attention(block, *operands, **node.params),
    stacks.push: _Lowering.push,
    stacks.pop: _Lowering.pop,
}
