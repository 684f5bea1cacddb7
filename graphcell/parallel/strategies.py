"""Checks users' strategies, and turns them into layouts that are pinned to the operators' ports."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from graphcell.ir.primitives.collectives import Axes
from graphcell.ir.primitives.operators import EVERY_DEVICE, Strategy, opaque, port
from graphcell.ir.types import TensorType
from graphcell.parallel.layout import Layout, are_independent, grid, joined
from graphcell.parallel.operators import Operator
from graphcell.parallel.sites import Site

Pins = dict[Site, Layout]
Counts = dict[int, int]  # the number of slices of each factor


class _Invalid(Exception):
    """What is wrong with a strategy, to follow the operator's name, and why that matters."""


def pin(
    operator: Operator,
    strategy: Strategy,
    out_strategy: Strategy | None,
    devices: int,
    placement: Sequence[Layout] | None = None,
) -> Pins:
    """The layouts that a strategy asks for. Raises `RuntimeError` if they would give a wrong result.

    A `placement` says which devices hold which slices of the strategy's tensors.
    """
    if operator.application.boundary:
        strategy = tuple(tuple(devices if n == EVERY_DEVICE else n for n in row) for row in strategy)
    try:
        rows = _tensor_rows(strategy, operator, operator.strategy_ports)
        if operator.application.boundary:
            return _at_ports(operator, _separate_layouts(operator, strategy, rows, devices))
        counts = _factor_counts(operator, strategy, rows, devices)
    except _Invalid as invalid:
        problem, reason = invalid.args
        raise _error(operator, problem, f"{reason} Try {_suggestion(operator, strategy, devices)}.") from None
    axes = _usual_axes(operator, counts, devices) if placement is None else _placed_axes(operator, placement)
    layouts = _port_layouts(operator, axes)
    pins = _at_ports(operator, layouts)
    if out_strategy is not None:
        pins |= _pin_results(operator, layouts, out_strategy, devices)
    return pins


def pin_batch(operator: Operator, devices: int) -> Pins:
    """The default: the first input that carries the batch is cut along dimension 0, if that can be done."""
    for index in operator.operand_ports:
        if operator.ports[index].outputs[0].batch is not None:
            factor = operator.rows[index][0]
            if operator.limits[factor] % devices:
                return {}
            return _at_ports(operator, _port_layouts(operator, {factor: grid([devices], devices)[0]}))
    return {}


def is_usual(operator: Operator, placement: Sequence[Layout], devices: int) -> bool:
    """Whether the strategy alone would give its tensors these layouts."""
    rows = [operator.rows[index] for index in operator.strategy_ports]
    counts = {factor: n for row, layout in zip(rows, placement) for factor, n in zip(row, layout.counts)}
    usual = _port_layouts(operator, _usual_axes(operator, counts, devices))
    return list(placement) == [usual[index] for index in operator.strategy_ports]


def tensor_layout(counts: Sequence[int], type: TensorType, devices: int, what: str) -> Layout:
    """The layout of one tensor that is cut into `counts` slices."""
    if len(counts) != type.ndim:
        problem = f"has {len(counts)} counts, but the tensor has {type.ndim} dimensions"
    elif uneven := [axis for axis, count in enumerate(counts) if count < 1 or type.shape[axis] % count]:
        problem = f"cannot cut axis {uneven[0]} into {counts[uneven[0]]} equal slices"
    elif devices % math.prod(counts):
        problem = f"makes {math.prod(counts)} slices, which does not divide the {devices} devices"
    else:
        return Layout(tuple(grid(counts, devices)))
    limits = dict(enumerate(type.shape))
    better = tuple(_nearest(dict(zip(limits, counts)), limits, math.prod(counts), devices).values())
    raise RuntimeError(f"{what} {tuple(counts)} for {type} {problem}. Try {better}.")


def _error(operator: Operator, problem: str, advice: str) -> RuntimeError:
    application = operator.application
    inside = f"\nThe operator is {operator.name}." if application.origin.cell_path else ""
    return RuntimeError(f"{application.name} {problem}.\n  {operator.origin}\n{advice}{inside}")


def _type(operator: Operator, index: int) -> TensorType:
    return operator.ports[index].outputs[0].type


def _tensor_rows(strategy: Strategy, operator: Operator, ports: list[int]) -> dict[int, tuple[int, ...]]:
    """The tuple for each port. Scalars may have an empty one, or none."""
    rows = [row for row in strategy if row]
    application = operator.application
    if len(rows) != len(ports) or len(strategy) > max(
        len(ports), len(application.operands) + application.scalars
    ):
        types = " and ".join(str(_type(operator, index)) for index in ports) or "only scalars"
        raise _Invalid(f"got strategy {strategy} for {types}", "A strategy has one tuple for each tensor.")
    return dict(zip(ports, rows))


def _separate_layouts(
    operator: Operator, strategy: Strategy, rows: Mapping[int, tuple[int, ...]], devices: int
) -> dict[int, Layout]:
    try:
        return {i: tensor_layout(row, _type(operator, i), devices, "The tuple") for i, row in rows.items()}
    except RuntimeError as error:
        raise _error(operator, f"cannot use the strategy {strategy}", str(error)) from None


def _factor_counts(
    operator: Operator, strategy: Strategy, rows: Mapping[int, tuple[int, ...]], devices: int
) -> Counts:
    counts: Counts = {}
    first_cut: dict[int, str] = {}
    for index, row in rows.items():
        type = _type(operator, index)
        if len(row) != type.ndim:
            problem = f"got strategy {strategy}, in which {row} is for {type}"
            raise _Invalid(problem, f"It needs one count for each of the {type.ndim} dimensions.")
        for axis, (factor, count) in enumerate(zip(operator.rows[index], row)):
            cut = f"axis {axis} of {type} into {count}"
            cuts = f"strategy {strategy} cuts {cut}"
            if count < 1 or type.shape[axis] % count:
                reason = f"The count must be positive and divide the size, {type.shape[axis]}."
                raise _Invalid(f"cannot split unevenly: {cuts}", reason)
            if count > 1 and factor in operator.reasons:
                reason = "No device could compute its part from its own slice."
                raise _Invalid(f"cannot split {operator.reasons[factor]}: {cuts}", reason)
            if operator.limits[factor] % count:
                reason = (
                    f"Inside the operator that axis comes in {operator.limits[factor]} equal parts at most."
                )
                raise _Invalid(f"cannot split so finely: {cuts}", reason)
            if counts.setdefault(factor, count) != count:
                problem = f"must split matching axes alike: {cuts}, but {first_cut[factor]}"
                raise _Invalid(problem, "Their elements meet, so they must be on the same device.")
            first_cut.setdefault(factor, cut)
    needed = math.prod(counts.values())
    if devices % needed:
        problem = f"needs a multiple of {needed} devices for strategy {strategy}, and there are {devices}"
        raise _Invalid(problem, "The product of its independent counts must divide the number of devices.")
    if needed not in (1, devices) and _is_opaque(operator):
        problem = f"has no sharding rule, so strategy {strategy} cannot make {needed} slices"
        raise _Invalid(problem, f"Such an operator is split over all {devices} devices, or not at all.")
    return counts


def _is_opaque(operator: Operator) -> bool:
    return any(site.primitive is opaque for site in operator.sites)


def _suggestion(operator: Operator, strategy: Strategy, devices: int) -> Strategy:
    """A valid strategy that keeps what it can, and uses as many devices."""
    rows = [operator.rows[index] for index in operator.strategy_ports]
    asked: Counts = {}
    for factors, counts in zip(rows, filter(None, strategy)):
        for factor, count in zip(factors, counts):
            asked[factor] = max(asked.get(factor, 1), count)
    limits = {factor: operator.limits[factor] for row in rows for factor in row}
    found = _nearest(asked, limits, devices if _is_opaque(operator) else math.prod(asked.values()), devices)
    if _is_opaque(operator) and math.prod(found.values()) < devices:
        found = dict.fromkeys(found, 1)
    return tuple(tuple(found[factor] for factor in row) for row in rows)


def _nearest(asked: Counts, limits: Counts, slices: int, devices: int) -> Counts:
    left = slices if slices > 0 and devices % slices == 0 else devices
    found = dict.fromkeys(limits, 1)
    for wishes in (asked, limits):
        for factor, limit in limits.items():
            more = math.gcd(wishes.get(factor, 1), limit // found[factor], left)
            found[factor], left = found[factor] * more, left // more
    return found


def _usual_axes(operator: Operator, counts: Counts, devices: int) -> dict[int, Axes]:
    """Each factor's axis of MindSpore's device matrix: the factors in order, and repetition last."""
    leading = {operator.rows[index][0] for index in operator.result_ports[:1]}
    rows = sorted((operator.rows[index] for index in operator.strategy_ports), key=leading.isdisjoint)
    order = list(dict.fromkeys(factor for row in rows for factor in row))
    return dict(zip(order, grid([counts.get(factor, 1) for factor in order], devices)))


def _placed_axes(operator: Operator, placement: Sequence[Layout]) -> dict[int, Axes]:
    rows = [operator.rows[index] for index in operator.strategy_ports]
    pairs = {pair for row, layout in zip(rows, placement) for pair in zip(row, layout.dims)}
    if len(dict(pairs)) < len(pairs) or not are_independent(
        tuple(axis for _, axes in pairs for axis in axes)
    ):
        advice = "Matching axes need the same axes of the device matrix, and others need different ones."
        raise _error(operator, "cannot use its tensor maps", advice)
    return dict(pairs)


def _port_layouts(operator: Operator, axes: Mapping[int, Axes]) -> dict[int, Layout]:
    return {
        index: Layout(tuple(axes.get(factor, ()) for factor in row)) for index, row in operator.rows.items()
    }


def _at_ports(operator: Operator, layouts: Mapping[int, Layout], forward_only: bool = False) -> Pins:
    return {
        site: layouts[site.params["index"]]
        for site in operator.sites
        if site.primitive is port and not site.recipe and site.params["index"] in layouts
        if operator.is_forward(site) or not forward_only
    }


def _pin_results(operator: Operator, natural: Mapping[int, Layout], strategy: Strategy, devices: int) -> Pins:
    """The result ports leave the operator, and take layouts of their own in place of the `natural` ones."""
    try:
        rows = _tensor_rows(strategy, operator, operator.result_ports)
    except _Invalid as invalid:
        advice = f"Try the out_strategy {tuple(natural[index].counts for index in operator.result_ports)}."
        raise _error(operator, invalid.args[0], f"{invalid.args[1]} {advice}") from None
    layouts = _separate_layouts(operator, strategy, rows, devices)
    for index, row in rows.items():
        own = natural[index]
        reduced = {axis for layout in natural.values() for axis in layout.axes} - set(own.axes)
        # Where the counts allow, stay in place, or scatter the partial sums along one dimension.
        scattered = [_cut_further(own, dim, tuple(sorted(reduced, reverse=True))) for dim in range(len(row))]
        layouts[index] = next((each for each in (own, *scattered) if each.counts == row), layouts[index])
    pins = _at_ports(operator, layouts, forward_only=True)
    for site in pins:
        site.application = None
    return pins


def _cut_further(layout: Layout, dim: int, axes: Axes) -> Layout:
    return Layout((*layout.dims[:dim], joined(layout.dims[dim] + axes), *layout.dims[dim + 1 :]))
