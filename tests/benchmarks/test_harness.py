from itertools import groupby

import pytest

from benchmarks import harness


class Clock:
    """Stands in for the `time` module, so that work takes exactly as long as a test says."""

    def __init__(self):
        self.now = 0.0
        self.events = []

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.spend("pause", seconds)

    def spend(self, event, seconds):
        self.events.append(event)
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(harness, "time", Clock())
    return harness.time


def test_contenders_take_turns_with_a_pause_between(clock):
    times = harness.median_seconds([lambda: clock.spend("a", 0.03), lambda: clock.spend("b", 0.5)], rounds=2)
    assert times == pytest.approx([0.03, 0.5])
    assert [event for event, _ in groupby(clock.events)] == ["pause", "a", "pause", "b"] * 2


def test_neither_warming_up_nor_one_slow_round_counts(clock):
    durations = iter([99, 1, 99, 50, 99, 2])
    assert harness.median_seconds([lambda: clock.spend("a", next(durations))], rounds=3) == pytest.approx([2])


def test_the_table_gives_both_times_and_their_ratio(clock, capsys):
    ours, theirs = lambda: clock.spend("ours", 0.3), lambda: clock.spend("theirs", 0.1)
    harness.report([harness.Benchmark(name="work", ours=ours, theirs=theirs, peer="B", units=10)], rounds=1)
    row = capsys.readouterr().out.strip().splitlines()[-1]
    assert [cell.strip() for cell in row.split("|")[1:-1]] == ["work", "30.0 ms", "B", "10.0 ms", "3.00x"]
