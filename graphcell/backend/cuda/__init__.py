"""The CUDA target: schedule in, launches on an NVIDIA GPU out. `executable.compile_for_gpu` is the way in.

`adaptation` fits a schedule to a GPU, `codegen` compiles each distinct kernel to PTX, and `program` runs the
schedule on a `Device`. `arrays` moves values between places, and `eager` runs one primitive at a time.
Only `driver` and `cublas` load NVIDIA's libraries, for which `emulator` stands in during tests.
"""
