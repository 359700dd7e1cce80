"""The advice for arguments that do not match a graph's inputs."""

import collections

import numpy as np
import pytest

import ir
import router

TOKENS = ir.Spec(("batch", "length"), "i64")
BATCH = {"ids": np.array([[1, 2, 3]]), "mask": np.array([[1, 1, 0]])}


@pytest.fixture
def graph():
    return router.capture(lambda ids, mask: ids * mask, TOKENS, TOKENS)


@pytest.mark.parametrize("kind", [dict, collections.UserDict])
def test_a_dict_of_all_the_inputs_is_to_be_unpacked(client, graph, kind):
    with pytest.raises(router.CaptureError, match=rf"'ids' must be an array, but is a {kind.__name__}; .* with \*\*"):
        client.run(graph, kind(BATCH))
    assert client.run(graph, **kind(BATCH)).tolist() == [[1, 2, 0]]


def test_a_missing_batch_axis_is_not_blamed_on_the_capture(client, graph):
    with pytest.raises(router.CaptureError, match=r"but is i64\[3\]; its rank must be 2, not 1$"):
        client.run(graph, BATCH["ids"][0], BATCH["mask"][0])
