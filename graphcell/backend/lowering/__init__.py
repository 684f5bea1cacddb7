"""Graph in, schedule of fused kernels out; `graphs.lower` is the way in.

Each value becomes a `Formula`, a function from coordinates to an expression, so views and elementwise
operations vanish into their consumer. A `Block` stores a formula when it must, and `fusion` merges that
loop with an earlier one.
"""
