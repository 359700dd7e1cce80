"""Hosts another runner on the workers of a Dask cluster."""

from ir.extras import require

require("distributed", "dask")

from runners.dask.runner import DaskRunner  # noqa: E402

__all__ = ["DaskRunner"]
