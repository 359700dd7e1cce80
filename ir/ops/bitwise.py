"""Bitwise ops and shifts."""
