"""A graph as one HTML page that needs no server and no network."""

from router.tools.view.page import view

__all__ = ["view"]
