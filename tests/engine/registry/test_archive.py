"""Moving a model between databases in a file."""

import io
import json
import random
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import joinfit
from joinfit.engine.record import Record
from joinfit.engine.registry.archive import read_archive, write_archive
from joinfit.errors import LimitError, RegistryError
from tests.engine.registry.test_registry import assert_same, awkward_record
from tests.toy import Mean

pytestmark = pytest.mark.usefixtures("toy_model_types")

LINE = "SELECT x, x % 3 = 0 AS g, 2 * x + 1 AS y FROM generate_series(1, 30) x"


@pytest.fixture
def archive(tmp_path):
    write_archive(replace(awkward_record(), name="m"), tmp_path / "m.joinfit")
    return tmp_path / "m.joinfit"


def test_every_part_of_a_record_makes_the_journey(db, new_database, tmp_path):
    db.execute("SET search_path = elsewhere; SET TimeZone = 'Asia/Tokyo'")
    stored = db.store("m'; --", Mean(awkward_record(), None)).record
    db.export_model("m'; --", tmp_path / "file")
    with joinfit.connect(new_database()) as other:
        other.import_model(tmp_path / "file")
        assert_same(other.model("m'; --").record, stored)
    assert (stored.search_path, stored.time_zone) == ("elsewhere", "Asia/Tokyo")
    write_archive(bare := Record(query="TABLE t"), tmp_path / "file")
    assert read_archive(tmp_path / "file") == bare


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "newer joinfit"),
        ({"kind": "other"}, "not a model's"),
        ({"query": "SELECT 1; DROP TABLE t"}, "one SELECT"),
        ({"query": "SELECT 1;"}, "one SELECT"),
        ({"options": []}, "options entry"),
        ({"features": [1] * 11}, "features entry"),
        ({"features": ["a\0"] * 11}, "zero byte"),
        ({"runs.npy": npy(np.full(11, 2))}, "differ in length"),
        ({"categories.npy": npy(np.zeros(3, np.uint8))}, "type or shape"),
        ({"categories.npy": npy(np.frombuffer(b"\xff\xff\0" * 11, np.uint8))}, "decode"),
        ({"sides": ["a"]}, "differ in length"),
        ({"parameters": {"x": float("nan")}}, "Out of range"),
        ({"plan": "\ud800"}, "surrogates"),
        ({"arrays": list("abcdef")}, "arrays/5.npy"),
        ({"arrays/0.npy": npy(np.array([{}]))}, "allow_pickle"),
        ({"arrays/0.npy": npy(np.array(["text"]))}, "not an array of numbers"),
        ({"weights.npy": npy(np.full(11, np.inf))}, "NaN or infinity"),
        ({"vectors.npy": npy(np.zeros((10, 0), np.float32))}, "type or shape"),
        ({"arrays/0.npy": npy(np.zeros((10**9, 0)))}, "does not fit its size"),
        ({"arrays/0.npy": npy(np.zeros(10**6))[:200]}, "does not fit its size"),
        ({"arrays/0.npy": npy(np.zeros(1)).replace(b"}", b"(")}, "not a whole joinfit model"),
        ({"model.json": b"[" * 10**5}, "recursion"),
    ],
)
def test_a_bad_file_is_refused(archive, change, message):
    with zipfile.ZipFile(archive) as old:
        members = {name: old.read(name) for name in old.namelist()}
    if "." not in next(iter(change)):
        change = {"model.json": json.dumps(json.loads(members["model.json"]) | change)}
    with zipfile.ZipFile(archive, "w") as new:
        for name, content in (members | change).items():
            new.writestr(name, content)
    with pytest.raises(RegistryError, match=message):
        read_archive(archive)


def rezipped(path, method, **changes):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["model.json"] = json.dumps(json.loads(members["model.json"]) | changes)
    with zipfile.ZipFile(path, "w", method) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path


def test_a_file_may_be_zipped_again_but_a_bomb_is_not_unpacked(archive, monkeypatch):
    right = read_archive(archive)
    assert_same(read_archive(rezipped(archive, zipfile.ZIP_DEFLATED)), right)
    with pytest.raises(RegistryError, match="other than deflate"):
        read_archive(rezipped(archive, zipfile.ZIP_BZIP2))
    rezipped(archive, zipfile.ZIP_DEFLATED, notices=[[]] * 10**6)
    monkeypatch.delattr(zipfile.ZipExtFile, "read")
    with pytest.raises(LimitError, match="20 times its size"):
        read_archive(archive)


@pytest.mark.parametrize(
    "term", [{"weights": [0, 10**9, 1], "degree": 0}, {"weights": [10**9, 0, 1]}]
)
def test_a_size_that_no_array_backs_is_refused(db, tmp_path, term):
    parameters = db.train("m", LINE, model_type="linear_reg", label="y").record.parameters
    db.export_model("m", path := tmp_path / "file")
    parameters["predictor"]["terms"][0] |= term
    with pytest.raises(RegistryError, match="damaged"):
        db.import_model(rezipped(path, zipfile.ZIP_STORED, parameters=parameters), "other")


def test_a_damaged_file_is_refused_or_still_right(archive):
    whole, right, rng = archive.read_bytes(), read_archive(archive), random.Random(0)
    for trial in range(300):
        damaged = bytearray(whole)
        place = rng.choice([rng.randrange(len(whole)), rng.randrange(-700, 700)])
        damaged[place] ^= 1 << rng.randrange(8)
        archive.write_bytes(damaged if trial % 10 else whole[:place])
        try:
            found = read_archive(archive)
        except joinfit.Error:
            continue
        assert_same(found, right)


def test_the_command_line_exports_and_imports(cli, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = db.train("../a b", LINE, model_type="linear_reg", label="y").predict(LINE)
    assert cli("export", "../a b")[1] == "wrote _._a_b.joinfit\n"
    assert "exists" in cli("import", "_._a_b.joinfit")[2]
    assert cli("import", "_._a_b.joinfit", "--name", "copy")[1].startswith("imported copy: linear")
    np.testing.assert_array_equal(db.model("copy").predict(LINE), expected)

    formula = cli("export", "copy", "--format", "sql", "--query", LINE)[1]
    np.testing.assert_allclose([row[-1] for row in db.execute(formula)], expected)
    assert cli("report", "copy")[1] == "wrote copy.html\n"
    assert "<svg" in (tmp_path / "copy.html").read_text(encoding="utf-8")
    assert "cannot write" in cli("export", "copy", "-o", "absent/file")[2]
    assert "not a whole joinfit model" in cli("import", "copy.html")[2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["_._a_b.joinfit", "copy.html"]
