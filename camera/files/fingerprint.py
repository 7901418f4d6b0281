"""A quick content hash, which recognizes an input after it was moved or renamed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SAMPLED_BYTES = 1 << 16  # hashed at each of three places


def fingerprint(path: Path, files: Sequence[Path] = ()) -> dict[str, Any]:
    """Return an input's path, size and digest, under the keys that `run.json` uses.

    `files` are those that hold its pixels, if `path` itself does not. The digest covers only the size and the start,
    middle and end of the input, since reading all of it would take as long as analysing it.
    """
    if not files:
        files = [path]
    sizes = [file.stat().st_size for file in files]
    digest = hashlib.sha256(f"{len(files)} {sum(sizes)}".encode())
    for position in 0, 0.5, 1:
        index = round(position * (len(files) - 1))
        offset = max(0, round(position * (sizes[index] - SAMPLED_BYTES)))
        with files[index].open("rb") as file:
            file.seek(offset)
            digest.update(file.read(SAMPLED_BYTES))
    return {"input_path": str(path.resolve()), "input_bytes": sum(sizes), "input_digest": digest.hexdigest()[:32]}
