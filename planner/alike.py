"""A table with no key, whose rows are of few kinds. Each kind would be held out whole, or not."""

from dataclasses import dataclass

from joinfit.planner.identity import Key
from joinfit.planner.node import Node
from joinfit.planner.profile import Profile
from joinfit.planner.text import Piece, Text
from joinfit.planner.values import Types, hashed
from joinfit.sql.quoting import identifier

_FEW = 200
_MOST_COLUMNS = 6
_FINE = ("float4", "float8", "timestamp", "timestamptz", "uuid")


@dataclass(frozen=True)
class Kinds:
    """Two hashes of a key's columns, whose distinct values a node's sample is to count."""

    node: Node
    key: Key
    whole: Text
    unlabelled: Text

    @classmethod
    def counted(cls, root: Node, key: Key, label: Text, types: Types) -> "Kinds | None":
        """None where the key is sure to be fine enough, or its rows have no address."""
        aliases = Text.of(*key).aliases
        if len(key) > _MOST_COLUMNS or len(aliases) != 1 or not all(text.column for text in key):
            return None
        node = next(node for node in root.walk() if node.cell_bits)
        table = next((s.stored for s in node.sources if s.aliases == aliases), None)
        if table is None or table.primary_key or table.shards or not table.readable:
            return None
        others = [text for text in key if not text.columns <= label.columns]
        if len(others) == len(key) or any(types[text].type_name in _FINE for text in key):
            return None
        node.counted = [hashed(key, types, 0), hashed(others, types, 0)]
        return cls(node, key, *node.counted)

    def finer_key(self, profile: Profile) -> Key | None:
        """With the row's address. Not if the other columns fix the label: those rows are copies."""
        kinds = profile.distinct.get(self.whole)
        if kinds is None or not profile.distinct[self.unlabelled] < kinds <= _FEW:
            return None
        if profile.rows < 2 * kinds:
            return None
        [alias] = self.key[0].aliases
        address = Piece(f"{identifier(alias)}.ctid", "", "column", column=(alias, "*"))
        return [*self.key, Text.of("hashtidextended(", Text([address]), ", 0)")]
