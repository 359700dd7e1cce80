"""Packs a graph's description, the scripts and the style sheet into one page."""

import base64
import hashlib
import html
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any

import ir
from ir.errors import check_type
from ir.graph import check_graph
from ir.text import printable
from router.concrete import at_sizes_of
from router.tools.comparison import Comparison
from router.tools.measuring import measured
from router.tools.profile import Profile
from router.tools.streams import StreamComparison
from router.tools.view.description import describe
from router.tools.view.distributions import value_statistics
from router.tools.view.overlays import overlays
from runners.routing.explanation import Explanation

_SCRIPTS = ("elements", "model", "search", "colours", "layout", "camera", "drawing", "charts", "panels", "main")


def view(
    graph: ir.Graph,
    *,
    routing: Explanation | None = None,
    profile: Profile | None = None,
    comparison: Comparison | StreamComparison | None = None,
    title: str = "Graph",
    values: bool = False,
    inputs: Mapping[str, Any] | None = None,
) -> str:
    """Return an HTML page that shows `graph`. Without `values`, no weight is read, and the page holds no values.

    Args:
        routing: What `client.explain(graph)` gave, to colour the ops by runner.
        profile: What `router.profile(graph)` gave, to colour them by time.
        comparison: What `router.compare` or `router.compare_streams` gave, to colour them by error and to plot it.
            `graph` may be either of the two streams.
        title: The page's heading.
        values: Whether to show each tensor's range, NaN count and histogram. What is not stored is computed on NumPy.
        inputs: The inputs for `values`. Those that are not given, and have no default, are random. With named
            sizes, the page shows the graph at the sizes of these.
    """
    check_graph("view", graph)
    check_type(routing, Explanation | None, "routing is what client.explain gives")
    check_type(profile, Profile | None, "profile is what router.profile gives")
    check_type(
        comparison, Comparison | StreamComparison | None, "comparison is what router.compare or compare_streams gives"
    )
    check_type(values, bool, "values is True or False")
    if inputs is not None and not values:
        raise ir.InvalidOpError("view: inputs are for computing values; add values=True")
    data = overlays(graph, routing, profile, comparison)
    if values:
        graph = at_sizes_of(graph, inputs)
        data["values"] = value_statistics(measured(graph, inputs), inputs)
    return page_of(graph, data, title)


def page_of(graph: ir.Graph, overlay: Mapping[str, object], title: str) -> str:
    data = {**describe(graph), **overlay}
    style = _asset("style.css")
    library = f"{_asset('failure.js')}\n/*\n{_asset('dagre/LICENSE')}*/\n{_asset('dagre/dagre.min.js')}"
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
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
