"""Tells a line that only looks at a tensor's value from one that cuts its gradient."""

import linecache
import re

from graphcell.ir.origin import Origin

_TESTS = r"(if|elif|while)\b.*:\s*(#.*)?$|assert\b"
_REPORTS = r"(print|(\w+\.)*(log|log_dict|(log|logger|logging)\.\w+))\("


def only_looks(origin: Origin) -> bool:
    """Whether the line prints, logs or tests the value, so that it does not come back as data."""
    return re.match(f"{_TESTS}|{_REPORTS}", linecache.getline(origin.file, origin.line).strip()) is not None
