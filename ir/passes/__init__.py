"""Analyses and rewrites of op lists for runners and importers. ``pipeline`` lists the rewrites."""
