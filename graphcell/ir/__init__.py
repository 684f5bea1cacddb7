"""The graph IR: what the frontend builds and the back ends compile.

`primitives` defines the operations. Applying one goes through `primitive.bind` to the current
interpreter: eager NumPy evaluation, a `graph.Builder`, or an `autodiff.Tape` on top of either.
Passes (`simplify`, `dead_code`, `loops`) are functions from graph to graph.
"""
