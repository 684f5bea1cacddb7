"""Writes the graph of one device: every site on its slices, and collectives where layouts differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.graph import Builder, Graph, open_region
from graphcell.ir.origin import UNKNOWN
from graphcell.ir.primitive import Params, at, bind, state
from graphcell.ir.primitives import collectives
from graphcell.ir.primitives.collectives import Axes, extent, position
from graphcell.ir.primitives.control import branch, loop
from graphcell.ir.primitives.elementwise import cast, copy
from graphcell.ir.primitives.operators import port
from graphcell.ir.primitives.sources import constant, full_like, iota
from graphcell.ir.primitives.views import slice_axis
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.parallel.groups import Choice, Choices, Frame, Grouping, layout_of
from graphcell.parallel.layout import Layout, fitted, local_type, replicated
from graphcell.parallel.redistribution import Move, Router
from graphcell.parallel.sites import Branch, Flow, Item, Loop, Region, Site


@dataclass(frozen=True)
class DeviceProgram:
    """Ordinary IR with collective nodes. It takes and returns the device's parts of the whole tensors."""

    graph: Graph
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    sites: tuple[int, ...]  # for each node, the number of the site that it was written for


def partition(
    grouping: Grouping, choices: Choices, router: Router, rank: int, fp32_sync: bool
) -> DeviceProgram:
    network, builder = grouping.network, Builder()
    writer = _Writer(grouping, choices, router, rank, fp32_sync)
    inputs = tuple(writer.layout(site) for site in network.inputs)
    layouts = tuple(writer.layout(site) for site in network.outputs)
    numbers: list[int] = []
    with builder.active(), at(state.origin):
        for site, layout in zip(network.inputs, inputs):
            writer.define(
                site.outputs[0], layout, builder.add_input(local_type(site.outputs[0].type, layout))
            )
        for item in network.main.items:
            writer.write(item)
            numbers += [item.number] * (len(builder.nodes) - len(numbers))
        outputs = [
            writer.fetch(flow, layout, flow.site) for flow, layout in zip(network.main.outputs, layouts)
        ]
    numbers += [len(network.sites)] * (len(builder.nodes) - len(numbers))
    return DeviceProgram(builder.finish(outputs), inputs, layouts, tuple(numbers))


@functools.lru_cache(maxsize=1 << 14)
def _layouts(frame: Frame, choice: Choice) -> tuple[list[Layout], list[Layout]]:
    return [layout_of(view, choice) for view in frame.operands], [
        layout_of(view, choice) for view in frame.results
    ]


class _Writer:
    def __init__(
        self, grouping: Grouping, choices: Choices, router: Router, rank: int, fp32_sync: bool
    ) -> None:
        self.grouping, self.choices, self.router = grouping, choices, router
        self.rank, self.fp32_sync = rank, fp32_sync
        # Every copy that is in scope, oldest first.
        self._copies: dict[tuple[Flow, Layout], Value] = {}
        self._layouts: dict[Flow, list[Layout]] = {}

    def layouts(self, site: Site) -> tuple[list[Layout], list[Layout]]:
        """Those of its operands and those of its results."""
        return _layouts(self.grouping.frames[site], self.choices[self.grouping.group_of[site]])

    def layout(self, junction: Site) -> Layout:
        return self.layouts(junction)[1][0]

    def define(self, flow: Flow, layout: Layout, value: Value) -> Value:
        self._copies[flow, layout] = value
        self._layouts.setdefault(flow, []).append(layout)
        return value

    def write(self, item: Item) -> None:
        if isinstance(item, Branch):
            self._branch(item)
        elif isinstance(item, Loop):
            self._loop(item)
        elif item.live and not item.recipe:
            operands, results = self.layouts(item)
            for flow, layout, value in zip(
                item.outputs, results, self._compute(item, operands, results, item)
            ):
                self.define(flow, layout, value)
                if layout.partial and flow.uses and not flow.uses[0][0].recipe:
                    # Merge the terms at once: what remains is often smaller.
                    reader, operand = flow.uses[0]
                    self.fetch(flow, self.layouts(reader)[0][operand], reader)

    def fetch(self, flow: Flow, layout: Layout, reader: Site) -> Value:
        """The device's part of `flow`, from the copy that is cheapest to redistribute."""
        found = self._copies.get((flow, layout))
        if found is not None:
            return found
        if flow.site.recipe:
            source = self._follow_recipe(flow, layout, reader)
        else:
            held = [other for other in self._layouts[flow] if (flow, other) in self._copies]
            source = min(held, key=lambda other: self.router.seconds(other, layout, flow.type.nbytes))
        value = self._copies[flow, source]
        if source == layout:
            return value
        is_gradient = flow.site.origin.backward and flow.batch is None
        if source.partial and is_gradient and self.fp32_sync:
            value = cast(value, dtypes.accumulator(value.dtype))
        for move in self.router.route(source, layout, flow.type.nbytes).moves:
            cause = flow.site if move.kind in ("all_reduce", "reduce_scatter") else reader
            cause = flow.site if cause.origin is UNKNOWN else cause
            state.origin = replace(self.grouping.network.located(cause.origin), operator=cause.application)
            value = self._move(value, move, layout.combine if move.kind == "zero" else source.combine)
        return self.define(flow, layout, cast(value, flow.type.dtype))

    def _follow_recipe(self, flow: Flow, wanted: Layout, reader: Site) -> Layout:
        """Make `flow` in the layout nearest to `wanted` that its site's rule allows, and return that."""
        rule = flow.site.rule
        axes = {factor: fitted(dim, rule.limits[factor]) for factor, dim in zip(flow.row, wanted.dims) if dim}
        *operands, result = (
            Layout(tuple([axes.get(factor, ()) for factor in row])) for row in (*rule.operands, flow.row)
        )
        if (flow, result) not in self._copies:
            self.define(flow, result, self._compute(flow.site, operands, [result], reader)[0])
        return result

    def _compute(
        self, site: Site, wanted: list[Layout], results: list[Layout], reader: Site
    ) -> Sequence[Value]:
        operands = [self.fetch(flow, layout, reader) for flow, layout in zip(site.inputs, wanted)]
        if site.primitive is port or site.primitive is copy:
            return operands
        state.origin = site.origin
        for operand, factor in site.rule.positions:
            dim = site.rule.operands[0].index(factor)
            if offset := position(wanted[0].dims[dim], self.rank) * operands[0].shape[dim]:
                operands[operand] = operands[operand] - offset
        params = site.params
        if params and any(any(layout.dims) for layout in results):
            types = [local_type(flow.type, layout) for flow, layout in zip(site.outputs, results)]
            params = _localised(params, types)
            part = results[0].part(site.outputs[0].type.shape, self.rank)
            if site.primitive is constant:
                params["value"] = params["value"][part].copy()
            if site.primitive is iota and part[params["axis"]].start:
                return [iota(**params) + part[params["axis"]].start]
        if "geometry" in params and params["geometry"].groups > 1:
            groups = params["geometry"].groups // wanted[0].counts[1]
            params = params | {"geometry": replace(params["geometry"], groups=groups)}
        return bind(site.primitive, operands, params)

    def _move(self, value: Value, move: Move, combine: str) -> Value:
        group: Axes = move.group
        match move.kind:
            case "slice":
                size = value.shape[move.splits] // extent(group)
                start = position(group, self.rank) * size
                return slice_axis(value, move.splits, start, start + size)
            case "zero":
                is_needed = combine in ("max", "min") or position(group, self.rank) == 0
                return value if is_needed else full_like(value, combine == "prod")
            case "all_reduce":
                return collectives.all_reduce(value, group=group, combine=combine)
            case "reduce_scatter":
                return collectives.reduce_scatter(value, group=group, axis=move.splits, combine=combine)
            case "all_gather":
                return collectives.all_gather(value, group=group, axis=move.gathers)
        return collectives.all_to_all(value, group=group, split_axis=move.splits, concat_axis=move.gathers)

    def _region(
        self, region: Region, entering: Sequence[Site], leaving: Sequence[tuple[Flow, Layout]]
    ) -> Callable[..., list[Value]]:
        """A function that writes a region. The copies that it makes go out of scope at its end."""

        def write(*values: Value) -> list[Value]:
            outside = len(self._copies)
            for site, value in zip(entering, values):
                self.define(site.outputs[0], self.layout(site), value)
            for item in region.items:
                self.write(item)
            results = [self.fetch(flow, layout, flow.site) for flow, layout in leaving]
            while len(self._copies) > outside:
                self._copies.popitem()
            return results

        return write

    def _branch(self, item: Branch) -> None:
        results = [site for site in item.results if site.live]
        condition = self.fetch(item.condition, replicated(0), item.condition.site)
        regions = [
            open_region(
                self._region(region, [], [(site.inputs[side], self.layout(site)) for site in results])
            )
            for side, region in enumerate((item.then, item.otherwise))
        ]
        state.origin = item.origin
        for site, value in zip(results, branch(condition, *regions)):
            self.define(site.outputs[0], self.layout(site), value)

    def _loop(self, item: Loop) -> None:
        carried = [site for site in item.carried if site.live]
        initial = [self.fetch(site.inputs[0], self.layout(site), site) for site in carried]
        test = self._region(item.test, carried, [(item.test.outputs[0], replicated(0))])
        body = self._region(item.body, carried, [(site.inputs[1], self.layout(site)) for site in carried])

        def write_body(*values: Value) -> list[Value]:
            results = body(*values)
            state.origin = item.origin
            return results

        for site, value in zip(
            carried, loop(initial, lambda *values: test(*values)[0], write_body, item.trips)
        ):
            self.define(site.outputs[0], self.layout(site), value)


def _localised(params: Params, results: list[TensorType]) -> Params:
    """By convention, these parameters of any primitive spell out its result."""
    spelled: dict[str, Any] = {
        "shape": results[0].shape,
        "sizes": results[0].shape,
        "type": results[0],
        "element": results[-1],
        "results": tuple(results),
    }
    return {name: spelled.get(name, value) for name, value in params.items()}
