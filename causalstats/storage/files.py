"""The one way in which the package writes a file."""

import os
import uuid
from pathlib import Path


def write_file(path: str | os.PathLike[str], text: str) -> None:
    """Write beside ``path`` and then rename, so that a failure leaves any earlier file whole, with its permissions."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} is not in an existing folder.")
    if target.exists() and not target.is_file():
        raise (IsADirectoryError if target.is_dir() else OSError)(f"{path} is not a regular file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
