"""Analyses and rewrites of op lists that any runner can use."""
