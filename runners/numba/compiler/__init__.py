"""Generates machine code, and runs it on all cores. It knows nothing of ops.

An emitter is a Python function that runs once, on symbolic values: its arithmetic and its loops emit a kernel's LLVM
IR. What Python itself decides, such as the shape of a tile, is thereby fixed in that code.
"""
