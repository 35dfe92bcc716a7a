"""These tests check the whole run, and so come last."""


def test_enough_was_compared(difference_log):
    assert difference_log.compared["requests"] >= 300


def test_each_declared_difference_was_seen(difference_log):
    unused = sorted(difference_log.unused)
    assert not unused, "stale in allowed.txt:\n" + "\n".join(unused)
