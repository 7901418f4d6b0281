import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("analysis", "app", "camera", "kernels", "storage")


def test_the_wheel_holds_every_module_even_without_symlinks(tmp_path):
    for name in FOLDERS:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "fleeting", tmp_path / "fleeting", ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    wanted = {
        f"fleeting/{path.relative_to(tmp_path).as_posix()}"
        for name in FOLDERS
        for path in (tmp_path / name).rglob("*.*")
    }
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert wanted | {"fleeting/__init__.py", "fleeting/py.typed"} <= set(wheel.namelist())
