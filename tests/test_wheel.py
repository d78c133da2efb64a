import shutil
import subprocess
import sys
from zipfile import ZipFile

from support.manual import ROOT

INSTALLED_AS = {
    "graphwright": "graphwright",
    "flows": "graphwright/flows",
    "tasks": "graphwright/tasks",
}


def test_the_wheel_holds_every_file_and_only_one_package(tmp_path):
    expected = set()
    for folder, installed in INSTALLED_AS.items():
        copy = tmp_path / folder
        shutil.copytree(ROOT / folder, copy, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        expected |= {f"{installed}/{p.relative_to(copy)}" for p in copy.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = ["build", "--wheel", "--offline", "--no-build-isolation", "--python", sys.executable]
    subprocess.run([sys.executable, "-m", "uv", *build, "--quiet"], cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
