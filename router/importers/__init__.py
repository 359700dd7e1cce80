"""Bring models from other frameworks."""
