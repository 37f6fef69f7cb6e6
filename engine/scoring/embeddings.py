"""The stored embeddings that a query joins. Weights mean nothing on any other version of them."""

from collections.abc import Mapping

from joinfit.errors import DataError
from joinfit.sql.lexer import tokens
from joinfit.sql.quoting import literal
from joinfit.sql.session import Session

# Of the vectors and not of a version's number, so that it survives export and import.
_FINGERPRINT = """(SELECT sum(('x' || left(md5(array_send(embedding)), 8))::bit(32)::int8)::text
FROM joinfit.embeddings({}))"""


def fingerprints(session: Session, query: str) -> dict[str, str]:
    """By each name that the query gives to `joinfit.embeddings` as a plain string."""
    if "embeddings" not in query.lower():
        return {}
    found = list(tokens(query))
    keys = [token.key for token in found]
    calls = (
        i for i in range(len(keys) - 5) if keys[i : i + 4] == ["JOINFIT", ".", "EMBEDDINGS", "("]
    )
    texts = (found[i + 4].text for i in calls if keys[i + 5] == ")")
    names = sorted({text[1:-1].replace("''", "'") for text in texts if text.startswith("'")})
    if not names:
        return {}
    asked = ", ".join(_FINGERPRINT.format(literal(name)) for name in names)
    with session.connection() as connection:
        [row] = connection.execute(f"SELECT {asked}".encode())
    return dict(zip(names, row, strict=True))


def check_unchanged(session: Session, query: str, trained: Mapping[str, str]) -> None:
    for name, fingerprint in fingerprints(session, query).items() if trained else ():
        if trained.get(name, fingerprint) != fingerprint:
            raise DataError(
                f"the embeddings of {name!r} have changed since this model was trained on them:"
                " retrain it, or roll them back"
            )
