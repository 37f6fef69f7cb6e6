"""Build a SELECT from the inside out, so that each intermediate value is computed only once."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class NestedSelect:
    """Sub-selects that wrap a query, each of which reads the columns of the one inside it.

    With the source `t q` and the carried column `key`, `nest({"x1": "price::float8"})` makes the
    source `(SELECT key AS id0, price::float8 AS x1 FROM t q OFFSET '0') q`, and carries `id0`.
    """

    source: str  # what follows FROM, always with the alias q
    carried: list[str]  # expressions over the source that every sub-select passes on, such as ids

    def nest(self, items: Mapping[str, str], where: str = "") -> list[str]:
        """Wrap the source in a sub-select of these expressions by name, and return their names.

        Afterwards only they and the carried columns can be read.
        """
        names = [f"id{i}" for i in range(len(self.carried))]
        select = self.select(dict(zip(names, self.carried, strict=True)) | dict(items))
        # Without OFFSET, PostgreSQL would copy each expression to wherever its name is used.
        # A bare 0 is cast too late for the planner to see that parallel workers may be used.
        self.source, self.carried = f"(\n{select}{where}\nOFFSET '0') q", names
        return list(items)

    def nest_scores(self, scores: list[str], where: str = "") -> list[str]:
        """Nest these expressions as the columns s0, s1 and so on, and return those names."""
        return self.nest({f"s{k}": sql for k, sql in enumerate(scores)}, where)

    def select(self, items: Mapping[str, str]) -> str:
        """Return a SELECT of these expressions by name, from the current source."""
        listed = (sql if sql == name else f"{sql} AS {name}" for name, sql in items.items())
        return "SELECT " + ",\n  ".join(listed) + f"\nFROM {self.source}"
