"""A branch on a tensor keeps its changes to objects that no variable holds, or that it may have chosen."""

import collections
import dataclasses

import graphcell as gc
from graphcell import Parameter, nn, ops
from tests.frontend.oracle import agrees, f32, scenario

BOTH_WAYS = f32([1, 2]), f32([-1, -2])


@dataclasses.dataclass
class Magnitude:
    value: object

    def __post_init__(self):
        if self.value.sum() < 0:
            self.value = -self.value


def test_an_object_that_is_being_made_keeps_what_a_branch_stores():
    agrees(lambda x: Magnitude(x).value, *BOTH_WAYS)


def test_items_that_only_a_built_in_or_a_generator_holds_keep_what_a_branch_stores():
    def function(x):
        def doubled(row):
            if x.sum() > 0:
                row[0] = x * 2
            return 0

        waiting = [[x]]
        zipped = list(zip((waiting[0] for _ in "a"), (doubled(waiting.pop()) for _ in "a")))
        rows = (row for first in ([x] for _ in "a") for row in (first, first))
        doubled(next(rows))
        return sorted(([x] for _ in "ab"), key=doubled), zipped, next(rows)

    agrees(function, *BOTH_WAYS)


def test_what_a_function_that_is_not_chosen_does_to_a_temporary_is_undone():
    def function(x):
        def first(row, tensor):
            row[0] += 1
            tensor[0] = 7
            return row[0], tensor

        def second(row, tensor):
            return row[0], tensor

        def repeated(row):
            return (row,) if x.sum() > 0 else (row, row)

        total = 0
        for row in repeated([1]):
            row[0] += 1
            total += row[0]
        return (first if x.sum() > 0 else second)([5], x * 2), total

    agrees(function, *BOTH_WAYS)


def test_a_seeded_operator_that_is_made_inside_draws_in_a_branch():
    def function(x):
        draw = ops.UniformReal(seed=3)
        if x.sum() > 0:
            x = x + draw((2,))
        return x + draw((2,))

    agrees(function, *BOTH_WAYS)


def test_a_tensor_chooses_the_layer():
    layers = nn.CellList([nn.ReLU(), nn.Tanh()])
    agrees(lambda x: layers[x.argmax()](x), *BOTH_WAYS)


@scenario
def test_a_weight_that_a_branch_chooses_has_the_gradient_of_all_its_names(jit):
    a, b = Parameter(f32([1, 2]), name="a"), Parameter(f32([3, 4]), name="b")

    @jit(strict=True)
    def gradients(x):
        chosen = a if x.sum() > 0 else b
        return [
            gc.grad(lambda: (a * a * b * chosen).sum(), None, weights)()
            for weights in (chosen, (a, b), (chosen, a, b))
        ]

    return [gradients(x) for x in BOTH_WAYS], a, b


@scenario
def test_a_chosen_tensor_keeps_its_own_attributes(jit):
    tagged = f32([0, 0])
    tagged.tag = "outside"

    def made(x):
        y = x + 1
        y.tag = "inside"
        return y if x.sum() > 0 else x

    read = jit(lambda x: getattr(tagged if x.sum() > 0 else x, "tag", None))
    return [(getattr(jit(made)(x), "tag", None), read(x)) for x in BOTH_WAYS]


@scenario
def test_a_chosen_parameter_sees_a_later_change_to_requires_grad(jit):
    a, b = Parameter(f32(1)), Parameter(f32(2))

    @jit
    def is_trained(x):
        a.requires_grad = True
        chosen = a if x.sum() > 0 else b
        a.requires_grad = False
        return chosen.requires_grad

    return [is_trained(x) for x in BOTH_WAYS]


def test_a_branch_decides_the_order_and_the_types_of_keys():
    def ordered(x, table):
        if x.sum() > 0:
            table["a"], table["b"] = 1, 2
        else:
            table["b"], table["a"] = 3, 4

    def typed(x):
        members = {1}
        if x.sum() > 0:
            members.remove(1)
            members.add(1.0)
        return list(members)

    agrees(ordered, *[(x, table) for table in ({"a": 0, "b": 0}, {}) for x in BOTH_WAYS], strict=False)
    agrees(typed, *BOTH_WAYS, strict=False)


@scenario
def test_a_dict_can_be_stored_to_while_python_iterates_over_it(jit):
    @jit
    def store(table, key):
        table[key] = sum(table.values())

    tables = [kind(gone=0, a=1, b=2, c=3) for kind in (dict, collections.OrderedDict)]
    for table in tables:
        del table["gone"]
        for key in table:
            store(table, key)
    return tables
