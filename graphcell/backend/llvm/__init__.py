"""Writes LLVM IR for any target: a typed builder, the math of every dtype, and the loop form's expressions.

Nothing here imports llvmlite; the result is text.
"""
