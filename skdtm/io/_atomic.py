"""Write a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has succeeded.

    The temporary name has the same suffixes, so writers that choose a format by
    extension work. Missing folders are created. On any failure an earlier file at
    `path` stays as it was, and an `OSError` names `path`.
    """
    if Path(path).is_char_device() or Path(path).is_fifo():
        yield Path(path)  # /dev/stdout and its like must not be replaced
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}{''.join(target.suffixes[-2:])}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(exist_ok=False)
        if target.is_file():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        failure = OSError(
            f"Cannot write {path}: {error.strerror or error}. Check that the folder "
            "is writable and the disk is not full."
        )
        failure.errno = error.errno
        raise failure from error
    finally:
        with suppress(OSError):
            draft.unlink()
