"""The CPU target: schedule in, one Python builtin out.

`codegen` compiles each distinct kernel to a vectorised function, `program` lays the schedule out as a table
of calls to them, and `runtime`, itself generated once per process, runs such tables on a pool of threads.
"""
