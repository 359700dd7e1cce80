import ir


def test_numpy_has_every_op_natively(opstream):
    built_in = [name for name in ir.__all__ if name.endswith("OpIr") and name != "OpIr"]
    header, row = (line.split() for line in opstream("runners", "numpy").stdout.splitlines())
    assert header[:5] == ["runner", "native", "decomposed", "partly", "declined"]
    assert row[:5] == ["numpy", str(len(built_in)), "0", "0", "0"]
    assert set(row[5:]) == set(ir.DType)


def test_it_lists_ops_with_their_dtypes(opstream):
    lines = [" ".join(line.split()) for line in opstream("runners", "numpy", "--ops").stdout.splitlines()]
    assert "conv2d native: f32 f64 f16 bf16" in lines


def test_a_spec_that_cannot_be_asked_is_bad_input(opstream, server):
    assert "Did you mean 'numpy'" in opstream("runners", "numpi", status=2).stderr
    assert "ask on its machine" in opstream("runners", server.address, status=2).stderr
