"""The race, with scripted times in place of a clock."""

import itertools
from types import SimpleNamespace

import pytest

from router.tools.tuning.trial import Trial, race


class Scripted(Trial):
    def __init__(self, *times, is_split=False):
        self.script = itertools.chain(times, itertools.repeat(times[-1]))
        self.turns, self.routes = [next(self.script)], SimpleNamespace(rules={"#0": "b"} if is_split else {})


def ranked(*trials):
    def take_turn(trial):
        trial.turns.append(next(trial.script))
        return trial.turns[-1] is not None

    return race(trials, take_turn, lambda _: True)


def test_a_lucky_first_turn_does_not_win():
    lucky, steady = Scripted(1, 20), Scripted(10)
    assert ranked(lucky, steady) == [steady, lucky]


def test_an_unlucky_first_turn_does_not_lose():
    unlucky, steady = Scripted(20, 8), Scripted(10)
    assert ranked(steady, unlucky) == [unlucky, steady]


def test_no_time_goes_to_one_that_is_far_behind_nor_to_one_that_failed():
    fast, slow, failing = Scripted(1), Scripted(10), Scripted(1, None)
    assert ranked(slow, failing, fast) == [fast, slow]
    assert (len(slow.turns), len(failing.turns)) == (1, 2)


@pytest.mark.parametrize(("time", "wins"), [(9.7, False), (9, True)])
def test_a_split_must_win_clearly(time, wins):
    split = Scripted(time, is_split=True)
    assert (ranked(Scripted(10), split)[0] is split) == wins
