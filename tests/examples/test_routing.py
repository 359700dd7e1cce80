import re


def test_it_splits_a_network_between_numpy_and_a_server(run_example):
    output = run_example("routing.py", "--conv", "numpy")
    assert re.search(r"6 on numpy, 3 on tcp://127.0.0.1:\d+, 256 B moved", output)
    live, replayed = map(float, re.findall(r"alone, \w+: (.*)", output))
    assert max(live, replayed) < 1e-6
