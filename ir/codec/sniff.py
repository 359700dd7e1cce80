"""Recognises other file formats, for the error when one is loaded as a stream."""

from ir.codec.frames import MAGIC


def is_safetensors(start: bytes) -> bool:
    """Whether a file that begins with ``start`` is one: it has the length of a header, and then JSON."""
    return start[8:9] == b"{" and start[4:8] == bytes(4)


def why_not_a_stream(start: bytes) -> str | None:
    """What a file that begins with ``start`` is, or None if it is a stream, or the start of one."""
    if not start:
        return "it is empty"
    if MAGIC.startswith(start[: len(MAGIC)]):
        return None
    if is_safetensors(start):
        return "it is a safetensors file, which holds weights but no ops; give its arrays to client.tensors"
    if start[0] == 0x80 and b"\x02" <= start[1:2] <= b"\x05":
        return "it is a Python pickle, which opstream never opens"
    if start.startswith(b"PK\x03\x04"):
        return "it is a zip archive, such as a PyTorch checkpoint (a zipped pickle) or a NumPy .npz file"
    if start.startswith(b"\x93NUMPY"):
        return "it is a NumPy .npy array"
    if start[0] == 0x08 and start[2:3] in (b"\x12", b"\x1a", b"\x22", b"\x28", b"\x32", b"\x3a", b"\x42"):
        return "it is an ONNX model; make a stream of it with opstream import"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the real file with git lfs pull"
    if start.startswith(b"\x1f\x8b"):
        return "it is compressed with gzip; unpack it first"
    if start.startswith(b"graph("):
        return "it is a printed graph, which cannot be read back; write streams with graph.save"
    return "it does not begin with opstream's magic string"
