def test_it_starts_its_own_server(run_example):
    output = run_example("remote.py")
    assert "1 to 1000: 500500\n" in output
    assert "replayed 2 ops. Largest difference from a local replay: 0\n" in output


def test_it_replays_a_file_on_a_given_server(run_example, server, dense, tmp_path):
    dense.graph.save(tmp_path / "dense.ops")
    output = run_example("remote.py", server.address, "--graph", "dense.ops")
    assert output.startswith(server.address)
    assert "replayed 3 ops. Largest difference from a local replay: 0\n" in output
