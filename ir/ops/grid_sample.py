"""Sampling an image at given positions."""
