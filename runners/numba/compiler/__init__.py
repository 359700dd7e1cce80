"""Turns kernels into machine code, and runs them on all cores. It knows nothing of ops.

A kernel is a Python function that runs once, on values that stand for LLVM's registers: its arithmetic and its loops
write the code. What Python itself decides, such as the shape of a tile, is thereby fixed in that code.
"""
