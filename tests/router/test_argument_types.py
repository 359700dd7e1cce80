"""An argument of the wrong kind gets one of our errors, which says what is wanted."""

import copy
import io
import pickle

import pytest

import ir
import router
from router import ops


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        ("client.tensors([[1.0], [2.0]])", "dict of arrays"),
        ("client.tensors(None)", "dict of arrays"),
        ("router.capture(graph)", "function"),
        ("client.explain('net.ops')", "Graph"),
        ("client.register('relu')", "OpIr"),
        ("client.record(None).__enter__()", "path"),
        ("pickle.dumps(client)", "spec"),
        ("copy.deepcopy(client)", "spec"),
        ("ops.concat(3)", "list of tensors"),
        ("ops.stack(None)", "list of tensors"),
        ("router.to_onnx('net.ops')", "Graph"),
        ("router.to_onnx(graph, io.BytesIO())", "path"),
        ("router.view('net.ops')", "Graph"),
        ("router.view(graph, routing='torch')", "client.explain"),
        ("router.view(graph, profile=True)", "router.profile"),
        ("router.view(graph, comparison='torch')", "router.compare"),
        ("router.compare('net.ops')", "Graph"),
        ("router.compare(graph, runners=None)", "two runners"),
        ("router.compare(graph, runners=['numpy'] * 2, seed=-1)", "seed"),
        ("router.compare(graph, runners=['numpy'] * 2, progress=True)", "function"),
        ("router.profile(graph, progress=True)", "function"),
        ("router.diff(graph, graph, progress=True)", "function"),
        ("router.check('net.ops')", "Graph"),
        ("router.first_non_finite('net.ops')", "Graph"),
        ("router.first_non_finite(graph, client='numpy')", "Client"),
        ("ir.dumps('net.ops')", "Graph"),
        ("ir.load(io.BytesIO())", "path"),
        ("ir.load(ir.dumps(graph))", "ir.loads"),
        ("graph.save(None)", "path"),
    ],
)
def test_the_error_says_what_is_wanted(client, dense, call, wanted):
    modules = {"copy": copy, "io": io, "ir": ir, "ops": ops, "pickle": pickle, "router": router}
    with pytest.raises(ir.InvalidOpError, match=wanted):
        eval(call, modules | {"client": client, "graph": dense.graph})
