"""These judge the whole run, and so come last."""


def test_enough_was_compared(ledger):
    assert ledger.compared["requests"] >= 300


def test_each_declared_difference_was_seen(ledger):
    assert not ledger.unused, "stale in allowed.txt:\n" + "\n".join(sorted(ledger.unused))
