"""Rules of style that ruff cannot check."""

import ast

from tests.test_packaging import FOLDERS, ROOT

MAX_PAIRED_PER_1000_LINES = 5


def source_files():
    files = list((ROOT / "fleeting").glob("*.py"))
    for folder in FOLDERS:
        files += (ROOT / folder).rglob("*.py")
    return files


def find_paired_assignments(source):
    """Return the line numbers of assignments such as `a, b = x, y`. Unpacking one value, `x, y = point`, is not one."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if (
            isinstance(node, ast.Assign)
            and isinstance(node.targets[0], ast.Tuple)
            and isinstance(node.value, ast.Tuple)
        ):
            lines.append(node.lineno)
    return lines


def test_only_paired_assignments_are_counted():
    assert find_paired_assignments("x, y = point\na, b = 1, 2\npoint = 1, 2\n") == [2]


def test_paired_assignments_are_rare():
    line_count = 0
    places = []
    for path in source_files():
        source = path.read_text("utf-8")
        line_count += len(source.splitlines())
        places += [f"{path.relative_to(ROOT)}:{line}" for line in find_paired_assignments(source)]
    assert 1000 * len(places) / line_count < MAX_PAIRED_PER_1000_LINES, places


def test_each_test_folder_mirrors_a_source_folder():
    tests = ROOT / "tests"
    folders = {path.parent.relative_to(tests) for path in tests.glob("*/**/*.py")}
    assert [folder for folder in sorted(folders) if not any((ROOT / folder).glob("*.py"))] == []
