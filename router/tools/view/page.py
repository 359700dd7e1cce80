"""Packs a graph's description, the scripts and the style sheet into one page."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template

import ir
from ir.errors import check_type
from ir.graph import check_graph
from ir.text import printable
from router.tools.comparing import Comparison
from router.tools.profile import Profile
from router.tools.view.description import describe
from router.tools.view.overlays import overlays
from runners.routing.explanation import Explanation

_SCRIPTS = ("elements.js", "model.js", "colours.js", "layout.js", "camera.js", "drawing.js", "panels.js", "main.js")


def view(
    graph: ir.Graph,
    *,
    routing: Explanation | None = None,
    profile: Profile | None = None,
    comparison: Comparison | None = None,
    title: str = "Graph",
) -> str:
    """Return an HTML page that shows `graph`. No weight is read, and the page holds none.

    Args:
        routing: What `client.explain(graph)` gave, to colour the ops by runner.
        profile: What `router.profile(graph)` gave, to colour them by time.
        comparison: What `router.compare(graph, ...)` gave, to colour them by error.
        title: The page's heading.
    """
    check_graph("view", graph)
    check_type(routing, Explanation | None, "routing is what client.explain gives")
    check_type(profile, Profile | None, "profile is what router.profile gives")
    check_type(comparison, Comparison | None, "comparison is what router.compare gives")
    data = describe(graph) | overlays(graph, routing, profile, comparison)
    style = _asset("style.css")
    library = f"{_asset('failure.js')}\n/*\n{_asset('dagre/LICENSE')}*/\n{_asset('dagre/dagre.min.js')}"
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    page = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_digest(library)} {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'",
        title=html.escape(printable(str(title))),
        style=style,
        library=library,
        script=script,
        # Without a "<", no name can close the element that holds the data.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _asset(path: str) -> str:
    """An asset in ASCII, so that its digest holds in whatever encoding the page is saved. Only scripts go beyond it."""
    text = (files(__package__) / "assets" / path).read_text(encoding="utf-8")
    return "".join(character if character.isascii() else json.dumps(character)[1:-1] for character in text)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
