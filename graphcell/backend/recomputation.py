"""Saves one tensor for the backward pass where the gradient rules ask for several that follow from it.

An activation or a norm leaves its input, its result and some values in between. They are cheap to compute
again, and the kernel that produces the incoming gradient can do that on its way.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphcell.backend.loops.expressions import primitive_cost
from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.graph import Graph, Node, Uses
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.contractions import conv_input_grad, matmul
from graphcell.ir.primitives.elementwise import lt, maximum
from graphcell.ir.primitives.sources import full, iota
from graphcell.ir.primitives.views import broadcast, reshape
from graphcell.ir.values import Var

_SMALLEST_BYTES = 1 << 18
_MOST_COST = 48  # of an element, in additions
_NEAREST_PRODUCTS = 3

# Its first operand. What is computed from it waits for the second, and so joins the kernel that makes that.
alongside = Primitive("alongside", lambda x, other: x, lambda x, other: x, scalar=lambda m, x, other: x)


def save_less(graph: Graph) -> Graph:
    if not any(node.origin.backward for node in graph.nodes):
        return graph
    graph = _test_clamped_results(graph)
    uses = Uses(graph)
    products = [n for n in graph.nodes if n.origin.backward and n.primitive in (matmul, conv_input_grad)]
    added: defaultdict[Node, list[Node]] = defaultdict(list)  # after this node
    copies: dict[Var, Var] = {}
    for root, family in _families(graph).items():
        root, nodes = _trimmed(root, family, uses)
        if any(node.primitive is not reshape for node in nodes) and (
            product := _gradient(nodes, products, uses)
        ):
            added[product] += _repeated(root, nodes, product.outputs[0], copies)
    if not added:
        return graph
    nodes = []
    for node in graph.nodes:
        if node.origin.backward:
            nodes.append(replace(node, inputs=tuple(copies.get(var, var) for var in node.inputs)))
        else:
            nodes.append(node)
        nodes += added.get(node, ())
    return remove_dead_code(replace(graph, nodes=tuple(nodes)))


def _test_clamped_results(graph: Graph) -> Graph:
    """`x > c` wherever `max(x, c) > c`, so the gradient of a ReLU needs only what the next layer keeps."""
    clamped: dict[tuple[Var, ...], Var] = {}
    nodes = []
    for node in graph.nodes:
        if node.primitive is maximum and node.inputs[1].fill is not None:
            clamped[node.inputs[::-1]] = node.outputs[0]
        elif node.primitive is lt and node.origin.backward and node.inputs in clamped:
            node = replace(node, inputs=(node.inputs[0], clamped[node.inputs]))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _families(graph: Graph) -> dict[Var, list[Node]]:
    """For large values of the forward pass, the nodes that compute cheaply from that one and small ones."""
    families: defaultdict[Var, list[Node]] = defaultdict(list)
    roots: dict[Var, Var] = {}
    costs: dict[Var, int] = {}
    repetitive: set[Var] = set()  # which take next to no memory
    for node in graph.nodes:
        if node.origin.backward or len(node.outputs) != 1 or node.outputs[0].type.nbytes < _SMALLEST_BYTES:
            continue
        (result,), large = node.outputs, [var for var in node.inputs if var not in repetitive]
        is_formula = node.primitive is reshape or node.primitive.scalar is not None
        if node.primitive in (broadcast, full, iota) or (is_formula and not large):
            repetitive.add(result)
            continue
        roots[result], costs[result] = result, 0
        if is_formula and large[0] in roots and len({roots.get(var) for var in large}) == 1:
            root, cost = roots[large[0]], max(costs[var] for var in large) + primitive_cost(node.primitive)
            if cost <= _MOST_COST and root.type.nbytes <= result.type.nbytes:
                roots[result], costs[result] = root, cost
                families[root].append(node)
    return families


def _is_saved(var: Var, uses: Uses) -> bool:
    return any(node.origin.backward for node in uses.users[var])


def _trimmed(root: Var, family: Sequence[Node], uses: Uses) -> tuple[Var, list[Node]]:
    """The nodes that the backward pass needs, from the last value that they all follow from."""
    read: set[Var] = set()
    nodes = []
    for node in reversed(family):
        if node.outputs[0] in read or _is_saved(node.outputs[0], uses):
            read.update(node.inputs)
            nodes.append(node)
    while nodes and not _is_saved(root, uses) and not any(root in node.inputs for node in nodes[:-1]):
        if nodes[-1].outputs[0].type.nbytes > root.type.nbytes and len(nodes) > 1:
            break
        root = nodes.pop().outputs[0]
    return root, nodes[::-1]


def _gradient(nodes: Sequence[Node], products: Sequence[Node], uses: Uses) -> Node | None:
    """The product that gives the gradient of these values. It comes shortly before any of them is needed."""
    readers = [user for node in nodes for user in uses.users[node.outputs[0]] if user.origin.backward]
    position = uses.positions.__getitem__
    end = bisect.bisect_left(products, min(map(position, readers)), key=position)
    for product in reversed(products[max(end - _NEAREST_PRODUCTS, 0) : end]):
        is_alike = product.outputs[0].type.size == nodes[0].outputs[0].type.size
        if is_alike and position(product) > position(nodes[-1]):
            return product
    return None


def _repeated(root: Var, nodes: Sequence[Node], gradient: Var, copies: dict[Var, Var]) -> list[Node]:
    """Copies of the nodes, whose results are entered in `copies`."""
    made: list[Node] = []

    def add(like: Node, result: Var) -> Var:
        made.append(replace(like, outputs=(Var(result.type),), origin=replace(like.origin, backward=True)))
        return made[-1].outputs[0]

    origin, like_root = nodes[0].origin, Var(gradient.type.with_shape(root.shape))
    other = add(Node(reshape, (gradient,), {"shape": root.shape}, (), origin), like_root)
    for node in nodes:
        # Each reader has its own `alongside`, because a shared one would be stored.
        inputs = [
            add(Node(alongside, (root, other), {}, (), origin), root) if var is root else copies.get(var, var)
            for var in node.inputs
        ]
        copies[node.outputs[0]] = add(replace(node, inputs=tuple(inputs)), node.outputs[0])
    return made
