"""PyTorch may sort equal elements in any order, and what follows a sort in a recording may depend on which."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

aten = torch.ops.aten

_SORTS = (aten.sort.default, aten.sort.stable, aten.argsort.default, aten.topk.default)
_STATISTICS = (aten.kthvalue.default, aten.median.dim, aten.nanmedian.dim, aten.mode.default)


def is_our_order(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> bool:
    """Whether a sort's indices are those of a stable one, as ours are. Elements masked by -inf do not count."""
    if op not in _SORTS + _STATISTICS or not args[0].ndim:
        return True
    given = dict(zip((one.name for one in op._schema.arguments), args, strict=False), **kwargs)
    x, theirs, dim = args[0], results[-1], given.get("dim", -1)
    if op in _STATISTICS:  # The index is certain only where no other element has that value.
        chosen = results[0] if results[0].ndim == x.ndim else results[0].unsqueeze(dim)
        return bool(((x == chosen).sum(dim) == 1).all())
    descending = given.get("descending", given.get("largest", op is aten.topk.default))
    values, ours = (
        one.narrow(dim, 0, theirs.shape[dim]) for one in x.sort(dim=dim, descending=descending, stable=True)
    )
    return bool(((ours == theirs) | (values == -torch.inf)).all())
