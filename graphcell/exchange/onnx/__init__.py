"""A graph of the IR goes in, and an ONNX model comes out.

`translation` walks the graph. For each node it tries the `idioms`, which stand for several nodes, and then
the primitive's own rule. Rules add operators to a `Writer`, and `files` stores what it holds.
"""
