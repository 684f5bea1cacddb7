"""Python in, graphs out: a partial evaluator over the AST, with guards and fallback.

Parsing:    source, scopes
Evaluating: statements, loops, expressions, calls, attributes, operators, containers, intrinsics
State:      values, trace, outside, guards, heap
Branches:   control, layouts, identity
Running:    capture, epilogue, segment, cache, splitting, taped

The evaluator has no side effects. What it reads from outside becomes a guard, what it writes is
applied after the native call, and what it cannot express is left to Python.
"""
