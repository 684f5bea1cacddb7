"""MindSpore's import path for these queries."""

from graphcell.context import _parallel


def _get_device_num() -> int:
    return _parallel.device_num


def _get_global_rank() -> int:
    return _parallel.global_rank


def _get_parallel_mode() -> str:
    return _parallel.parallel_mode


def _get_gradients_mean() -> bool:
    return _parallel.gradients_mean


def _reset_op_id() -> None:
    """There is nothing to reset: each compilation numbers its operators from 0."""
