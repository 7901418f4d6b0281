import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDERS = ("analysis", "app", "camera", "kernels", "storage")
KERNEL = """
from fleeting.analysis.constants.answer import answer
from fleeting.kernels.backends.cpu_compiler import kernel

@kernel
def ask():
    return answer()
"""


def test_an_edit_to_code_inlined_from_another_folder_is_compiled_again(tmp_path):
    package = tmp_path / "fleeting"
    shutil.copytree(ROOT / "fleeting", package, ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, package / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "analysis" / "asker.py").write_text(KERNEL)
    inlined = package / "analysis" / "constants" / "answer.py"
    inlined.parent.mkdir()

    def ask():
        script = "from fleeting.analysis.asker import ask; print(ask(), len(ask.stats.cache_hits))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=environment).split()

    inlined.write_text("def answer():\n    return 1\n")
    assert ask() == [b"1", b"0"]
    assert ask() == [b"1", b"1"]
    inlined.write_text("def answer():\n    return 2\n")
    assert ask() == [b"2", b"0"]
