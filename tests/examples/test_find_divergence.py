def test_it_names_the_first_layer_norm(run_example):
    output = run_example("find_divergence.py")
    assert "first at op 5 of 17" in output
    assert "# block0  find_divergence.py:" in output
    assert "Nearer to an f64 run: numpy\n2 later ops differ too" in output
    assert output.endswith("numpy passes it\nSuspectRunner fails it\n")
