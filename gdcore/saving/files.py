"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of any earlier one once it is all on disk."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".gdcore-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, f"Cannot save: {error.strerror or error}", os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)
