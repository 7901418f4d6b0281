"""Knows an input again after it was moved or renamed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SAMPLED_BYTES = 1 << 16


def fingerprint(path: Path, files: Sequence[Path] = ()) -> dict[str, Any]:
    """The digest is of the size, and of the start, middle and end: reading all would take as long as analysing."""
    files = files or [path]
    sizes = [file.stat().st_size for file in files]
    digest = hashlib.sha256(f"{len(files)} {sum(sizes)}".encode())
    for share in 0, 0.5, 1:
        index = round(share * (len(files) - 1))
        with files[index].open("rb") as file:
            file.seek(max(0, round(share * (sizes[index] - SAMPLED_BYTES))))
            digest.update(file.read(SAMPLED_BYTES))
    return {"input_path": str(path.resolve()), "input_bytes": sum(sizes), "input_digest": digest.hexdigest()[:32]}
