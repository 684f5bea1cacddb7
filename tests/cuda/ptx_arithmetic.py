"""What PTX's instructions compute, for those that LLVM makes of our kernels. Any other is an error."""

import numpy as np

TYPES = {
    f"{kind}{8 * size}": np.dtype(f"{letter}{size}")
    for kind, letter in ("bu", "uu", "si")
    for size in (1, 2, 4, 8)
}
TYPES |= {f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)} | {"pred": np.dtype(bool)}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_RELATIONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


def from_bits(bits, type):
    if type == "pred":
        return bits & 1 == 1
    return bits.astype(f"u{TYPES[type].itemsize}").view(TYPES[type])


def to_bits(values):
    """A signed number fills a wider register with its sign."""
    return (values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values).astype(np.uint64)


def _divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    assert b.all(), "a GPU's quotient by zero is not defined"
    return (a - np.fmod(a, b)) // b


def _fused(a, b, c):
    """Nearly: the product of two float64 has more bits than a long double."""
    return (a.astype(np.longdouble) * b + c).astype(a.dtype)


def _permute(a, b, selectors):
    both, result = b.astype(np.uint64) << 32 | a, np.zeros_like(a)
    for k in range(4):
        selector = selectors >> 4 * k
        byte = (both >> 8 * (selector & 7)).astype(np.uint32) & 0xFF
        result |= np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * k
    return result


_SIMPLE = {  # with the number of operands, which all have the instruction's type
    "mov": (1, np.asarray),
    "cvta": (1, np.asarray),
    "neg": (1, np.negative),
    "abs": (1, np.abs),
    "not": (1, np.invert),
    "sqrt": (1, np.sqrt),
    "rcp": (1, np.reciprocal),
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "div": (2, _divide),
    "rem": (2, lambda a, b: a - _divide(a, b) * b),
    "min": (2, np.fmin),
    "max": (2, np.fmax),
    "and": (2, np.bitwise_and),
    "or": (2, np.bitwise_or),
    "xor": (2, np.bitwise_xor),
    "copysign": (2, lambda sign, size: np.copysign(size, sign)),
    "mad": (3, lambda a, b, c: a * b + c),
    "fma": (3, _fused),
    "prmt": (3, _permute),
}


def calculate(words, operand):
    """`words` are the opcode's, and operand(k, type) reads the k-th operand."""
    name, *options, type = words
    assert {"ftz", "approx", "full", "sat", "NaN", "rz", "rm", "rp"}.isdisjoint(options), words
    if name in ("add", "sub", "mul") and type.startswith("f"):
        assert options == ["rn"], f"ptxas may fuse {words} with its neighbours"
    if type == "f16x2":
        return calculate([name, *options, "f16"], lambda k, _: operand(k, "b32").view("f2")).view("u4")
    if name == "cvt":
        return _convert(operand(1, type), TYPES[options[-1]], options[:-1])
    if name == "setp":
        (relation,), a, b = options, operand(1, type), operand(2, type)
        holds = _RELATIONS[relation.removesuffix("u")](a, b)
        return holds | _RELATIONS["nan"](a, b) if relation.endswith("u") else holds
    if name == "selp":
        return np.where(operand(3, "pred"), operand(1, type), operand(2, type))
    if name in ("shl", "shr", "shf", "bfe", "bfi"):
        return _move_bits(name, options, type, operand)
    if "wide" in options:
        wide = f"{type[0]}{2 * int(type[1:])}"
        product = operand(1, type).astype(TYPES[wide]) * operand(2, type)
        return product + operand(3, wide) if name == "mad" else product
    if words[:2] == ["mul", "hi"]:
        return (operand(1, type).astype(object) * operand(2, type).astype(object) >> int(type[1:])).astype(
            TYPES[type]
        )
    assert set(options) <= {"rn", "lo", "local"}, words
    count, function = _SIMPLE[name]
    return function(*[operand(k + 1, type) for k in range(count)])


def _convert(x, target, options):
    x = _ROUNDINGS[options[0]](x) if options and options[0] in _ROUNDINGS else x
    if x.dtype.kind == "f" and target.kind != "f":
        x = np.clip(np.where(x != x, 0, x.astype(np.longdouble)), np.iinfo(target).min, np.iinfo(target).max)
    return x.astype(target)


def _move_bits(name, options, type, operand):
    """NumPy's shifts, like PTX's, shift everything out if the count is too large."""
    a, bits = operand(1, type), int(type[1:])

    def count(k):
        return np.minimum(operand(k, "u32"), bits).astype(a.dtype)

    if name == "shf":
        both = operand(2, type).astype(np.uint64) << 32 | a
        distance = operand(3, "u32") & 31 if "wrap" in options else count(3)
        return (both << distance >> 32 if "l" in options else both >> distance).astype(np.uint32)
    if name == "bfe":
        return (
            a
            << np.maximum(bits - count(2), count(3)) - count(3)
            >> bits - np.minimum(count(3), bits - count(2))
        )
    if name == "bfi":
        field = ((1 << count(4)) - 1) << count(3)
        return operand(2, type) & ~field | a << count(3) & field
    return a << count(2) if name == "shl" else a >> count(2)
