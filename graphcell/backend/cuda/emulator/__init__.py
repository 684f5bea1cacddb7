"""Stands in for the CUDA driver and cuBLAS in tests, with `GRAPHCELL_CUDA_EMULATOR=1`.

`translation` compiles a module's own LLVM IR for the host, with each thread a coroutine and each access
checked. `scheduler` runs those threads in warps and blocks, and `driver` has the memory and the streams.
"""
