#!/usr/bin/python3
"""Check the two rules of docs/development.md that no other linter knows.

check_style.py FILE... -- COMPILER_FLAG...
"""

import re
import sys
from collections.abc import Iterator
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Index, TypeKind

CHAINED_STEPS = re.compile(rb"[ (]&?(e|ignored)\)\s+\?:")
ZEROED = re.compile(rb"\{[ {]*0?[ }]*\}")


def is_positional(source: bytes, node: Cursor, parent: Cursor) -> bool:
    """A system's struct is never reordered, and the rows of a table keep their columns."""
    struct = node.type.get_canonical()
    if struct.kind != TypeKind.RECORD or struct.get_declaration().location.is_in_system_header:
        return False
    if (
        parent.kind == CursorKind.INIT_LIST_EXPR
        and parent.type.get_canonical().kind != TypeKind.RECORD
    ):
        return False
    text = source[node.extent.start.offset : node.extent.end.offset]
    if not text.startswith(b"{") or ZEROED.fullmatch(text):  # the former is from a macro
        return False
    return any(source[item.extent.start.offset] != ord(".") for item in node.get_children())


def find_positional(source: bytes, cursor: Cursor, parent: Cursor) -> Iterator[int]:
    for node in cursor.get_children():
        if not node.location.file or node.location.file.name != node.translation_unit.spelling:
            continue
        if node.kind == CursorKind.INIT_LIST_EXPR and is_positional(source, node, parent):
            yield node.location.line
        is_designator = node.kind == CursorKind.UNEXPOSED_EXPR and node.type.kind == TypeKind.VOID
        yield from find_positional(source, node, parent if is_designator else node)


def check(flags: list[str], path: str) -> list[str]:
    source = Path(path).read_bytes()
    chained = [source.count(b"\n", 0, at.start()) + 1 for at in CHAINED_STEPS.finditer(source)]
    unit = Index.create().parse(path, flags).cursor
    positional = find_positional(source, unit, unit)
    return [f"{path}:{line}: give each step that can fail its own line" for line in chained] + [
        f"{path}:{line}: name each member in this initializer" for line in positional
    ]


def main(arguments: list[str]) -> bool:
    dashes = arguments.index("--")
    with Pool() as pool:
        results = pool.map(partial(check, arguments[dashes + 1 :]), arguments[:dashes])
    for faults in results:
        print(*faults, sep="\n", end="\n" * bool(faults))
    return any(results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
