"""Which files the sdist and the wheel hold. Nothing is compiled here; install.sh does that."""

import shutil
import zipfile
from pathlib import Path

from scikit_build_core.build import build_editable, build_sdist, build_wheel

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


def test_an_editable_install_adds_only_the_package_to_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    settings = {"wheel.cmake": "false", "build-dir": str(tmp_path / "build")}
    with zipfile.ZipFile(tmp_path / build_editable(str(tmp_path), settings)) as wheel:
        [path_file] = (name for name in wheel.namelist() if name.endswith(".pth"))
        lines = wheel.read(path_file).decode().splitlines()
        finder = wheel.read(path_file.replace(".pth", ".py")).decode()
    assert [line for line in lines if not line.startswith("import ")] == [str(ROOT / "package")]
    assert all(f"'joinfit.{folder}'" in finder for folder in FOLDERS)
