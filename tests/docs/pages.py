"""The pages of the manual, and the tables in them."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def table_rows(text: str, first_heading: str) -> Iterator[dict[str, str]]:
    """Yield the rows, as cells by heading, of every table whose first column has that heading."""
    for table in re.findall(rf"^\| {first_heading} \|.*\n(?:\|.*\n)+", text, re.M):
        lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        headings, _, *rows = lines
        for row in rows:
            yield dict(zip(headings, row, strict=True))


def names_in(cell: str) -> list[str]:
    """Return the names that a cell of a table shows as code."""
    return re.findall(r"`(\w+)`", cell)
