"""Random edits, commits, switches, rebases and syncs on both sides of a workspace."""

import pytest
from harness.random_work import RandomWork


@pytest.mark.local
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(8, 300))]
)
def test_nothing_is_lost(local_pair, seed):
    RandomWork(local_pair, seed).run(100)


@pytest.mark.x86_64
@pytest.mark.parametrize(
    ("seed", "steps"), [(1000, 20), pytest.param(1001, 200, marks=pytest.mark.soak)]
)
def test_nothing_is_lost_with_a_real_guest(guest_pair, seed, steps):
    RandomWork(guest_pair, seed).run(steps)
