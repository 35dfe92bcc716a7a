"""Draws the rows that Wick shares with Firecracker.

bench/chart.py build/bench/results/counted.json >docs/performance.svg
"""

import json
import sys
from html import escape
from pathlib import Path

LABELS, BARS, WIDTH, ROW, TOP = 350, 300, 780, 36, 34
COLOURS = {"wick": "#c2571a", "peer": "#8a929c"}


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def draw(row: dict, y: int) -> list[str]:
    """Each row has its own scale."""
    longest = max(row[program]["p50"] for program in COLOURS)
    parts = [text(LABELS - 10, y + 17, row["name"], 'text-anchor="end"')]
    for at, (program, colour) in zip((y, y + 14), COLOURS.items(), strict=True):
        value = row[program]["p50"]
        width = BARS * value / longest
        parts.append(
            f'<rect x="{LABELS}" y="{at}" width="{width:.0f}" height="12" fill="{colour}"/>'
        )
        parts.append(text(LABELS + width + 6, at + 10, f"{value:.4g} {row['unit']}"))
    return parts


def main() -> None:
    rows = [row for row in json.loads(Path(sys.argv[1]).read_text())["rows"] if "ratio" in row]
    size = f'width="{WIDTH}" height="{TOP + ROW * len(rows)}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    print(f'<rect {size} fill="white"/>')
    for x, name, colour in zip((0, 50), ("Wick", "Firecracker"), COLOURS.values(), strict=True):
        print(text(LABELS + x, 20, name, f'fill="{colour}" font-weight="bold"'))
    for index, row in enumerate(rows):
        print("".join(draw(row, TOP + ROW * index)))
    print("</svg>")


main()
