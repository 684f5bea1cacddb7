"""Turns a graph into native code. `executable.compile_graph` is the way in.

    graph --lowering--> schedule of fused kernels --coalescing, arena--> storage --cpu--> machine code

`rewrites` first reshapes the graph for a CPU, and `steady` splits off what need not run at every call.
`loops` is the form that kernels are written in, and `llvm` turns that form's expressions into LLVM IR.
Only `cpu` and `cuda` know a target, and `placement` chooses between them.
"""
