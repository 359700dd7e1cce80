import random

import pytest

from router.tools.alignment import align

WEIGHTS = (4, 2, 1)


def score(x, y):
    return sum(weight for weight, p, q in zip(WEIGHTS, x, y, strict=True) if p == q) if x[0] == y[0] else 0


def best_score(a, b):
    """The whole table, cell by cell."""
    row = [0] * (len(b) + 1)
    for x in a:
        above, row = row, [0]
        for j, y in enumerate(b):
            row.append(max(above[j] + score(x, y), above[j + 1], row[j]))
    return row[-1]


@pytest.mark.parametrize("seed", range(40))
def test_the_pairs_are_in_order_and_score_the_most(seed):
    rng = random.Random(seed)

    def items(count):
        return [(rng.randrange(1 + seed), rng.randrange(2), rng.randrange(3)) for _ in range(count)]

    shared = items(rng.randrange(60))
    a, b = items(rng.choice([0, 1, 40])) + shared, shared + items(rng.choice([0, 3, 50]))
    pairs = align(a, b, WEIGHTS)
    assert all(a[i][0] == b[j][0] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    assert sum(score(a[i], b[j]) for i, j in pairs) == best_score(a, b)
