"""Finds matrix products whose results go through a softmax and then only into other products.

Nothing is assumed of the operations in between but that they work row by row, so scaling, masks, biases,
dropout and the gradients of all those are taken along. Each group of final products becomes one node, with a
copy of all that leads to it. A backward pass therefore computes the scores again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.graph import Graph, Node, Uses, map_regions
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.elementwise import exp
from graphcell.ir.primitives.reductions import reduce_max, reduce_sum
from graphcell.ir.primitives.sources import full, iota
from graphcell.ir.primitives.views import broadcast, reshape, slice_, transpose
from graphcell.ir.values import Var

_SHORTEST = 16  # queries and keys; fewer would leave most of a register tile empty
_WIDEST_HEAD = 256
_MOST_NODES = 64  # between the products; and as many again for the masks

# The results of `body`. They are its last products, and `weights` says which operand of each is the scores.
attention = Primitive("attention", lambda *types, body, weights: body.output_types, multiple=True)


@dataclass(eq=False)
class _Chain:
    """What is computed from some products of queries with keys."""

    queries: int
    keys: int
    products: set[Node]
    values: set[Var]  # matrices of scores, and results for whole rows
    mixers: dict[Node, int] = field(default_factory=dict)  # the final products, and which operand is ours


def fuse_attention(graph: Graph) -> Graph:
    """The graph holds no composites."""
    if not any(node.primitive is exp for node in graph.walk()):
        return graph
    graph = map_regions(graph, fuse_attention)
    uses = Uses(graph)
    fused: dict[Node, Node | None] = {}
    for chain in _merged(filter(None, (_follow(node, uses) for node in graph.nodes))):
        if _is_attention(chain, uses) and fused.keys().isdisjoint(chain.mixers):
            for group in _groups(chain, uses):
                fused |= dict.fromkeys(group) | {group[0]: _fuse(chain, group, uses)}
    if not fused:
        return graph
    nodes = filter(None, (fused.get(node, node) for node in graph.nodes))
    return remove_dead_code(replace(graph, nodes=tuple(nodes)))


def _follow(product: Node, uses: Uses) -> _Chain | None:
    """All that depends on the product, up to the next ones. None if that needs the whole matrix."""
    if product.primitive is not matmul:
        return None
    (scores,), left = product.outputs, product.inputs[0]
    queries, keys = scores.shape[-2:]
    if scores.dtype.kind != "float" or not scores.type.size or min(queries, keys) < _SHORTEST:
        return None
    if not 0 < left.shape[-2 if product.params["transpose_a"] else -1] <= max(_WIDEST_HEAD, keys):
        return None
    chain, pending = _Chain(queries, keys, {product}, {scores}), [scores]
    while pending:
        var = pending.pop()
        if var in uses.results or len(chain.values) > _MOST_NODES:
            return None
        is_matrix = var.type.size == scores.type.size
        for node in uses.users[var]:
            if node.primitive is matmul and is_matrix and var.shape[-2:] == (queries, keys):
                chain.mixers[node] = node.inputs.index(var)
            elif not _keeps_rows(node, is_matrix, keys):
                return None
            elif node.outputs[0] not in chain.values:
                chain.values.add(node.outputs[0])
                pending.append(node.outputs[0])
    return chain


def _keeps_rows(node: Node, of_matrix: bool, keys: int) -> bool:
    shape = node.inputs[0].shape
    if node.primitive in (reduce_max, reduce_sum):
        along_rows = node.params["axes"] == (len(shape) - 1,) and shape[-1] == keys
        return of_matrix and along_rows and node.inputs[0].dtype.kind == "float"
    if node.primitive is broadcast:
        return not of_matrix and shape[-1:] == (1,) and node.params["shape"] == (*shape[:-1], keys)
    return node.primitive is reshape or _is_real_formula(node)


def _is_real_formula(node: Node) -> bool:
    kinds = {var.dtype.kind for var in (*node.inputs, *node.outputs)}
    return node.primitive.scalar is not None and kinds.isdisjoint(("complex", "stack"))


def _merged(chains: Iterable[_Chain]) -> list[_Chain]:
    """The product of the gradient with the values meets that of the queries with the keys."""
    owners: dict[Var, _Chain] = {}
    for chain in chains:
        for other in {owners[var] for var in chain.values if var in owners}:
            if (other.queries, other.keys) != (chain.queries, chain.keys):
                chain.queries = 0
            chain.products |= other.products
            chain.values |= other.values
            chain.mixers |= other.mixers
        owners |= dict.fromkeys(chain.values, chain)
    return [chain for chain in dict.fromkeys(owners.values()) if chain.queries]


def _is_attention(chain: _Chain, uses: Uses) -> bool:
    def is_softmax(var: Var) -> bool:
        return uses.makers[var].primitive is exp and any(n.primitive is reduce_sum for n in uses.users[var])

    others = [node.inputs[1 - ours] for node, ours in chain.mixers.items()]
    operands = others + [var for node in chain.products for var in node.inputs]
    return (
        any(map(is_softmax, chain.values))
        and chain.values.isdisjoint(operands)
        and all(var.type.size and var.dtype.kind == "float" for var in others)
        and len({var.dtype.itemsize > 4 for var in operands}) == 1
    )


def _groups(chain: _Chain, uses: Uses) -> list[list[Node]]:
    """A final product joins an earlier one if all that it reads is ready by then."""
    groups: list[list[Node]] = []
    for mixer in sorted(chain.mixers, key=uses.positions.__getitem__):
        inputs = _body(chain, [*groups[-1], mixer], uses).inputs if groups else ()
        if groups and all(uses.made_at(var) < uses.positions[groups[-1][0]] for var in inputs):
            groups[-1].append(mixer)
        else:
            groups.append([mixer])
    return groups


def _fuse(chain: _Chain, mixers: Sequence[Node], uses: Uses) -> Node:
    body = _body(chain, mixers, uses)
    params = {"body": body, "weights": tuple(chain.mixers[node] for node in mixers)}
    return Node(attention, body.inputs, params, body.outputs, mixers[0].origin)


def _body(chain: _Chain, mixers: Sequence[Node], uses: Uses) -> Graph:
    factors = [var for node in _in_order(chain.products, uses.positions) for var in node.inputs]
    factors += [node.inputs[1 - chain.mixers[node]] for node in mixers]
    nodes, inputs, absorbed = set(mixers), dict[Var, None](), 0
    pending = [var for node in mixers for var in node.inputs]
    while pending:
        var = pending.pop()
        maker = uses.makers.get(var)
        if maker in nodes:
            continue
        if var not in chain.values:
            if maker is None or var in factors or absorbed >= _MOST_NODES or not _is_mask(maker, chain):
                inputs[var] = None
                continue
            absorbed += 1
        assert maker is not None
        nodes.add(maker)
        pending += maker.inputs
    return Graph(tuple(inputs), _in_order(nodes, uses.positions), tuple(node.outputs[0] for node in mixers))


def _is_mask(node: Node, chain: _Chain) -> bool:
    """Whether its result would take as much memory as the scores, and can be computed where it is used."""
    is_formula = node.primitive in (broadcast, reshape, slice_, transpose, iota) or _is_real_formula(node)
    return node.primitive is full or (is_formula and node.outputs[0].type.size >= chain.queries * chain.keys)


def _in_order(nodes: Iterable[Node], positions: Mapping[Node, int]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=positions.__getitem__))
