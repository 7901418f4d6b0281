"""The table of methods."""

import subprocess
import sys
from typing import get_args

from fleeting.analysis.methods.registry import METHODS, MethodName


def test_every_name_has_an_entry():
    assert tuple(METHODS) == get_args(MethodName)


def test_loading_a_model_imports_no_training_library():
    code = "import sys; from fleeting.storage.model_file import load_model; load_model(); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "sklearn", "torch"} & set(imported)
