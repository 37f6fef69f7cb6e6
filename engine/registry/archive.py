"""Write a model to a file, and read one back.

The file is a ZIP of one JSON document and some NumPy arrays. It holds no pickle and no code, and
everything in it is checked on reading, because it may come from anyone.
"""

import json
import tokenize
import zipfile
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from joinfit.engine.record import Record, Vertices, Weights
from joinfit.engine.registry.store import DOCUMENTS, FORMAT, SETTINGS, TEXTS, documents
from joinfit.engine.texts import Texts
from joinfit.errors import LimitError, QueryError, RegistryError
from joinfit.files import replacing
from joinfit.memory import available_memory
from joinfit.sql.select import one_select

_KIND = "joinfit model"
_OLDEST_FORMAT = 2
_DOCUMENT = "model.json"
# We write members uncompressed. Someone may zip them again, but a file must not be a bomb.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_MAX_COMPRESSION_RATIO = 20
_SLACK_BYTES = 1 << 20  # allowed beyond any limit on size, so that no small file is refused
_BYTES_PER_JSON_BYTE = 25  # at worst, once it is parsed: "[]," becomes a list and a pointer to it
_OPTIONAL_TEXT = (str, type(None))
# Each entry of the document: its type, and that of its members.
_ENTRY_TYPES: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("name", *SETTINGS), (_OPTIONAL_TEXT, None)),
    **dict.fromkeys(TEXTS, (str, None)),
    **dict.fromkeys(("options", "parameters", "metrics"), (dict, None)),
    "counts": (dict, int),
    "timings": (dict, (int, float)),
    **dict.fromkeys(("notices", "features", "arrays"), (list, str)),
    **dict.fromkeys(("vertices", "sides"), ((list, type(None)), str)),
}
_DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError),
    *(SyntaxError, TypeError, tokenize.TokenError),  # from the header of an array
)


def write_archive(record: Record, path: Path) -> None:
    """Write a record to a file, which is replaced only once it is complete."""
    weights, vertices = Weights.of(record.weights), record.vertices
    document = {
        "kind": _KIND,
        "format": FORMAT,
        **{name: getattr(record, name) for name in ("name", *TEXTS, *SETTINGS)},
        **dict(zip(DOCUMENTS, map(json.loads, documents(record)), strict=True)),
        "features": weights.names,
        "vertices": vertices and vertices.ids,
        "sides": vertices and vertices.sides,
        "arrays": list(record.arrays),
    }
    arrays = dict[str, NDArray[Any]](
        weights=weights.values, runs=weights.counts, categories=weights.categories.packed
    )
    if vertices:
        arrays["vectors"] = vertices.vectors.astype(np.float32, copy=False)
    arrays |= {f"arrays/{i}": array for i, array in enumerate(record.arrays.values())}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_DOCUMENT, json.dumps(document))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # NumPy's writer would copy the array to write it to anything but a plain file.
                contiguous = np.asarray(array, order="C")
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(contiguous))
                member.write(contiguous.reshape(-1).view(np.uint8).data)


def read_archive(path: Path) -> Record:
    """Read the record in a file. A damaged or foreign file raises `RegistryError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(archive, path)
            return _read_record(archive, _read_document(archive))
    except OSError as error:
        raise RegistryError(f"cannot read {path}: {error.strerror}") from None
    except (*_DAMAGE_ERRORS, KeyError, MemoryError, QueryError) as error:
        reason = error.args[0] if isinstance(error, KeyError) else error
        raise RegistryError(f"{path} is not a whole joinfit model: {reason}") from None


def _check_size(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuse, from its directory alone, a file that would take too much memory to read."""
    if any(member.compress_type not in _METHODS for member in archive.infolist()):
        raise ValueError("it is compressed by a method other than deflate")
    size = sum(member.file_size for member in archive.infolist())
    if size > _MAX_COMPRESSION_RATIO * path.stat().st_size + _SLACK_BYTES:
        raise LimitError(
            f"{path} unpacks to {size:,} bytes, and the limit is {_MAX_COMPRESSION_RATIO} times"
            " its size: import it as it was exported, uncompressed"
        )
    size += _BYTES_PER_JSON_BYTE * archive.getinfo(_DOCUMENT).file_size
    if size > available_memory():
        raise LimitError(f"{path} may take {size:,} bytes to read, which is more than is free")


def _read_document(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Read the JSON document, and check its format number and the type of every entry."""
    with archive.open(_DOCUMENT) as member:  # with no size, `read` would unpack past a false one
        document = json.loads(member.read(archive.getinfo(_DOCUMENT).file_size))
    if not (isinstance(document, dict) and document.get("kind") == _KIND):
        raise ValueError(f"{_DOCUMENT} is not a model's")
    if not isinstance(document.get("format"), int):
        raise ValueError("it has no format number")
    if document["format"] > FORMAT:
        raise RegistryError(f"{archive.filename} was exported by a newer joinfit: upgrade")
    if document["format"] < _OLDEST_FORMAT:
        raise RegistryError(f"{archive.filename} is from before the first release: train it again")
    for name, (kind, member_kind) in _ENTRY_TYPES.items():
        value = document.get(name, ...)
        if not isinstance(value, kind):
            raise ValueError(f"its {name} entry is missing or of the wrong type")
        members = value.values() if isinstance(value, dict) else value or ()
        if member_kind and not all(isinstance(member, member_kind) for member in members):
            raise ValueError(f"its {name} entry holds a value of the wrong type")
    json.dumps(document, ensure_ascii=False, allow_nan=False).encode()  # no NaN or half character
    for name in ("features", "vertices", "sides"):
        Texts.of(document[name] or ())  # and no zero byte
    # `retrain` puts the query into a job, where a semicolon would begin a second statement.
    if document["query"] and one_select(document["query"]) != document["query"]:
        raise ValueError("its query is not just one SELECT")
    return document


def _read_record(archive: zipfile.ZipFile, document: dict[str, Any]) -> Record:
    record = Record(**{name: document[name] for name in ("name", *TEXTS, *SETTINGS, *DOCUMENTS)})
    features, ids, sides = document["features"], document["vertices"], document["sides"]
    counts = _read_finite_array(archive, "runs", np.int64, len(features), dimensions=1)
    categories = Texts.checked([_read_array(archive, "categories").tobytes()])
    weights = _read_finite_array(archive, "weights", np.float64, len(categories), dimensions=1)
    record.weights = Weights.checked(features, counts, categories, weights)
    if sides and len(sides) != len(ids or ()):
        raise ValueError("its lists differ in length")
    if ids:
        vectors = _read_finite_array(archive, "vectors", np.float32, len(ids), dimensions=2)
        record.vertices = Vertices(ids, vectors, sides or None)
    for i, name in enumerate(document["arrays"]):
        record.arrays[name] = _read_array(archive, f"arrays/{i}")
    return record


def _read_finite_array(
    archive: zipfile.ZipFile, name: str, dtype: type[np.number], rows: int, dimensions: int
) -> NDArray[Any]:
    array = _read_array(archive, name)
    if (
        array.dtype != dtype
        or array.ndim != dimensions
        or len(array) != rows
        or 0 in array.shape[1:]
    ):
        raise ValueError(f"its {name} are of the wrong type or shape")
    if not np.isfinite(array).all():
        raise ValueError(f"its {name} hold NaN or infinity")
    return array


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        # NumPy allocates what the header asks for. A length of 0 must not hide a huge other one.
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name}.npy is of another version than 1.0")
        shape, _, dtype = npy.read_array_header_1_0(member)
        size = archive.getinfo(f"{name}.npy").file_size
        claimed = dtype.itemsize * prod(max(length, 1) for length in shape)
        if claimed > size + _SLACK_BYTES:
            raise ValueError(f"{name}.npy has a header that does not fit its size")
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
        if member.read(1) or array.dtype.kind not in "biuf":  # reading to the end checks the CRC
            raise ValueError(f"{name}.npy is not an array of numbers")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
