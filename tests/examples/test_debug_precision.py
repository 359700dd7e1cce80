def test_it_names_the_line_that_cancels(run_example):
    verdict, first, second, *rest = run_example("debug_precision.py", uses_torch=True).splitlines()
    assert verdict == "The streams part in scope 1, at debug_precision.py:13."
    assert "f32[16,1] = sub(" in first
    assert "bf16[16,1] = sub(" in second
    assert any(line.startswith("Rounding to bf16 loses this result") for line in rest)
