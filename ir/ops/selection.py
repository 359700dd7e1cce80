"""Ops whose results' sizes depend on data."""
