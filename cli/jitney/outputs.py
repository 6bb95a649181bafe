"""Checks a file that a command will write only after a long run."""

import os
from pathlib import Path


def why_unwritable(path: Path) -> str | None:
    try:
        if path.is_dir():
            return f"{path} is a folder; name a file in it"
        if not path.parent.is_dir():
            return f"the folder {path.parent} does not exist; create it, or choose another"
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            return f"{path} may not be written; choose another place"
    except OSError as error:
        return f"{path} cannot be written: {error.strerror}"
    return None
