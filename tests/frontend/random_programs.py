"""Random programs, and a comparison of their compiled runs with plain Python.

A long run: python -m tests.frontend.random_programs FIRST_SEED COUNT
"""

import linecache
import random
import sys
import warnings

import graphcell as gc
from graphcell import context
from tests.frontend.oracle import assert_same_outcome, mode, outcome

# Tensors hold small float64 integers and halves, so arithmetic is exact and no branch hangs on rounding.
SETTING = """
import contextlib
import numpy as np
from graphcell import Parameter, Tensor, ops

def vector(*values):
    return Tensor(np.array(values, np.float64))

class Holder:
    def __init__(self):
        self.count, self.rate, self.flag = 1, 0.5, False
        self.kept, self.weight = vector(1, 0, 2), Parameter(vector(2, -1, 1))
        self.array, self.table = np.array([1.0, 2.0, 0.0]), {"k": vector(0, 1, 1)}

state, log, LEVEL = Holder(), [], 2

def rows(v):
    for i in range(2):
        log.append(i)
        yield v + i
"""
TENSORS, NUMBERS, LISTS = "abc", "mn", "pq"


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.falls_back = self.rng.random() < 0.5
        self.may_call, self.loops = False, 0

    def fill(self, templates, depth=0):
        """One of `templates`, with a random expression in each of its fields."""
        makers = {"T": self.tensor, "N": self.number, "C": self.condition}
        names = {"t": TENSORS, "n": NUMBERS, "l": LISTS, "i": "012", "j": "01"}
        first, *rest = self.rng.choice(templates).split("$")
        return first + "".join(
            (makers[part[0]](depth + 1) if part[0] in makers else self.rng.choice(names[part[0]])) + part[1:]
            for part in rest
        )

    def tensor(self, depth):
        simple = ["$t", "$t", "$t", "$l[$j]", "state.kept", "state.weight", "state.table['k']"]
        compound = [
            *("($T + $T)", "($T - $N)", "($T * $T % 7)", "-$T", "abs($T)", "($T * state.rate)"),
            *("($T if $C else $T)", "($T + Tensor(state.array))", "($T * $T[$i] % 5)", "$T[::-1]"),
            *("sum(v * 2 for v in $l)", "(lambda v, k=$N: v + k)($T)", "($T + $T[$N % 3])"),
        ]
        if self.may_call:
            compound += ["helper($T, $T, $l)"] * 3
        if self.falls_back:
            compound += ["Tensor($T.asnumpy() + 1)", "($T + np.random.randint(3))"]
        return self.fill(simple if depth > 2 or self.rng.random() < 0.45 else compound, depth)

    def number(self, depth):
        simple = ["$n", "$n", "1", "2", "-3", "state.count", "LEVEL"]
        compound = [
            "($N + $N)",
            "($N * $N % 11)",
            "($N // 2)",
            "len($l)",
            "int($T[$i])",
            "($N if $C else $N)",
        ]
        compound += ["(6 // $N)", "max($N, $N)", "len(log)"]
        return self.fill(simple if depth > 2 or self.rng.random() < 0.6 else compound, depth)

    def condition(self, depth):
        simple = [
            "$T.sum() > $N",
            "$T[$i] < $T[$i]",
            "$t[$i] > 0",
            "$N > $N",
            "$N <= $T[$i]",
            "state.flag",
            "$t is $t",
            "$l is $l",
        ]
        compound = ["($C and $C)", "($C or $C)", "(not $C)", "any(v[0] > 1 for v in $l)"]
        return self.fill(simple if depth > 2 or self.rng.random() < 0.75 else compound, depth)

    def block(self, depth, in_loop):
        count = self.rng.randint(1, 3) if depth else self.rng.randint(2, 5)
        return ["    " + line for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        if depth < 3 and self.rng.random() < 0.36 - 0.08 * depth:
            return self.compound(depth + 1, in_loop)
        templates = [
            *["$t = $T"] * 6,
            *("$n = $N", "$n += 1", "$t += $T", "$t, $t = $T, $t", "$t[$i] = $N", "$t[$i] += $T[$i]"),
            *("$l[$j] = $T", "$l = [$T, $t]", "$l = $l", "$l[$j][$i] = 1", "print($N, $T)"),
            *("state.count += 1", "state.kept = $T", "state.table['k'] = $T", "LEVEL = $N"),
            *("ops.Assign()(state.weight, $T)", "state.flag = not state.flag"),
        ]
        if self.falls_back or not depth:
            templates += ["log.append($N)", "log.append($T)", "$l.append($T)", "state.array[$i] += 1"][
                : 4 if self.falls_back else 3
            ]
        if depth:
            templates += [
                "if $C: return $T",
                "return $T",
                "assert $C or $C or $C",
                "if $C: raise KeyError($N)",
            ]
        if in_loop:
            templates += ["if $C: break", "if $C: continue"] * 2
        return [self.fill(templates)]

    def compound(self, depth, in_loop):
        kinds = ["if"] * 4 + ["for", "while"] + ["try", "with", "generator"] * self.falls_back
        kind, self.loops = self.rng.choice(kinds), self.loops + 1
        has_else = self.rng.random() < (0.5 if kind == "if" else 0.2)
        tail = ["else:", *self.block(depth, in_loop)] if has_else and kind != "with" else []
        if kind == "if":
            return [self.fill(["if $C:"]), *self.block(depth, in_loop), *tail]
        if kind == "try":
            handler = ["except (KeyError, AssertionError, ZeroDivisionError):", *self.block(depth, in_loop)]
            last = ["finally:", self.fill(["    log.append($t)"])] * self.rng.randint(0, 1)
            return ["try:", *self.block(depth, in_loop), *handler, *tail, *last]
        if kind == "with":
            return ["with contextlib.suppress(KeyError):", *self.block(depth, in_loop)]
        if kind == "while":
            fuel = f"fuel{self.loops}"
            head = [
                f"{fuel} = 3",
                self.fill([f"while $C and {fuel}:", f"while {fuel} and $C:"]),
                f"    {fuel} -= 1",
            ]
            return [*head, *self.block(depth, True), *tail]
        heads = ["for $n in range(2):", "for $n in range($N % 3):", "for $t in tuple($l[:2]):"]
        return [
            self.fill(heads if kind == "for" else ["for $t in rows($T):"]),
            *self.block(depth, True),
            *tail,
        ]

    def function(self, name):
        start = ["global LEVEL", self.fill(["c, q = a + b, [a, b * 2]", "c, q = a, p"]), "m, n = 1, 2"]
        body = [*["    " + line for line in start], *self.block(0, False)]
        ending = "    return $T" if name == "helper" else "    return $T, $t, $n, $l"
        return [f"def {name}(a, b, p):", *body, self.fill([ending])]

    def program(self):
        helper = self.function("helper")
        self.may_call = True
        return "\n".join([SETTING, *helper, "", *self.function("main"), LOSS, ""])


LOSS = """
def loss(a, b, p):
    result = main(a, b, p)
    return ((result[0] if isinstance(result, tuple) else result) * vector(1, 2, 3)).sum()
"""
CHANGES = [
    *("pass", "state.count += 2", "state.flag = not state.flag", "state.rate *= 2", "LEVEL -= 1"),
    *("state.array[1] -= 3", "state.kept = vector(-1, 3, 0)", "state.table['k'] = state.kept", "log.clear()"),
]


def arguments(scope, seed):
    rng = random.Random(seed)
    a, b, c = (scope["vector"](*[rng.randint(-3, 3) for _ in range(3)]) for _ in range(3))
    return a, rng.choice([b, b, b, a]), [c, rng.choice([c * 2, a])]


def check(seed):
    """Several calls of one program, with state changed in between. Returns whether it compiled whole."""
    text, file = Writer(seed).program(), f"<random program {seed}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    code, rng = compile(text, file, "exec"), random.Random(seed)
    plain, compiled = {"__name__": "program"}, {"__name__": "program"}
    exec(code, plain), exec(code, compiled)
    with_gradient = rng.random() < 0.4
    entries = [
        gc.value_and_grad(scope["loss"], (0, 1), [scope["state"].weight]) if with_gradient else scope["main"]
        for scope in (plain, compiled)
    ]
    entries[1], whole = gc.ms_function(entries[1]), True

    def explained(*args):
        nonlocal whole
        report = gc.explain(entries[1], *args)
        whole &= not report.fallbacks
        return report.result

    for call in range(3):
        change, ends = rng.choice(CHANGES), []
        for scope, entry, chosen in ((plain, entries[0], context.PYNATIVE_MODE), (compiled, explained, 0)):
            args = arguments(scope, seed * 4 + call)
            scope["np"].random.seed(call)
            with mode(chosen), warnings.catch_warnings(action="ignore"):
                ends.append(
                    (outcome(entry, *args), (args, vars(scope["state"]), scope["log"], scope["LEVEL"]))
                )
        (want, want_state), (got, got_state) = ends
        assert_same_outcome(got, want, got_state, want_state)
        exec(change, plain), exec(change, compiled)
    del linecache.cache[file]
    return whole


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failures, whole = 0, 0
    for seed in range(first, first + count):
        try:
            whole += check(seed)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{count} programs, {whole} with no fallback, {failures} differences")
    sys.exit(bool(failures))
