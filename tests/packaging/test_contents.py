"""Which files the sdist and the wheel hold. Nothing is compiled here; install.sh does that."""

import shutil
import zipfile
from pathlib import Path

from scikit_build_core.build import build_sdist, build_wheel

ROOT = Path(__file__).parents[2]
FOLDERS = ("engine", "graph", "migrations", "planner", "sql")


def wheel_files(source, folder, monkeypatch):
    monkeypatch.chdir(source)
    settings = {"wheel.cmake": "false", "build-dir": str(folder / "build")}
    with zipfile.ZipFile(folder / build_wheel(str(folder), settings)) as wheel:
        return sorted(name for name in wheel.namelist() if not name.endswith(".so"))


def test_every_source_file_is_packed_once(tmp_path, monkeypatch):
    packed = wheel_files(ROOT, tmp_path, monkeypatch)
    assert len(packed) == len(set(packed))
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".py", ".pyi", ".sql", ".html", ".css"):
                assert f"joinfit/{path.relative_to(ROOT)}" in packed

    shutil.unpack_archive(tmp_path / build_sdist(str(tmp_path)), tmp_path / "sdist")
    [source] = (tmp_path / "sdist").iterdir()
    assert not set(FOLDERS) & {path.name for path in (source / "package/joinfit").iterdir()}
    assert wheel_files(source, tmp_path, monkeypatch) == packed
