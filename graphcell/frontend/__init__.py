"""Python in, graphs out: a partial evaluator over the AST, with guards and fallback.

Parsing:    source, scopes, purity, protocol, looking, errors
Evaluating: statements, loops, collecting, expressions, variables, calls, objects, attributes,
            operators, containers, container_methods, sequences, iteration, numbers, text, windows,
            static, intrinsics, prelude
State:      values, trace, outside, guards, heap
Branches:   control, exits, layouts, identity
Running:    capture, leaving, epilogue, segment, cache, dispatch, splitting, taped

The evaluator has no side effects. What it reads from outside becomes a guard, what it writes is
applied after the native call, and what it cannot express is left to Python.
"""
