"""Making ops that no user recorded."""

import itertools

from ir.tensor import NewHandle

temporary_handle: NewHandle = itertools.count(-1, -1).__next__
"""Ids for the values that passes add. They are negative, so they never meet the id of a client or a graph."""
