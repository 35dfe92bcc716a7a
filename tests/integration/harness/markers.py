"""A plugin that leaves out the tests of the other architecture, and orders the rest."""

from harness import on_this


def pytest_collection_modifyitems(config, items):
    other = on_this(x86_64="aarch64", aarch64="x86_64")
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]
    items.sort(key=lambda item: not item.get_closest_marker("first"))
