"""Exact rounding of whole numbers, which `math.ceil(a / b)` is not past 2**53."""


def ceil_div(total: int, size: int) -> int:
    """How many parts of `size` cover `total`."""
    return -(-total // size)


def round_up(number: int, step: int) -> int:
    """The least multiple of `step` that is not below `number`."""
    return ceil_div(number, step) * step
