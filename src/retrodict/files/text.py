"""Opening a user's text file, with failures reported as bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from retrodict.errors import InputError


@contextmanager
def open_text(path: Path, role: str, max_bytes: int) -> Iterator[TextIO]:
    """Open a UTF-8 file of at most `max_bytes`. `role` says in messages what it should be."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r}: is not a path. Correct the name of the {role}.")
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(
                f"{path}: {size / 1e6:,.0f} MB is over the limit of {max_bytes / 1e6:,.0f} MB "
                f"for a {role}. Check that it is the right file, or cut it down."
            )
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {role}: {error.strerror}. Check the path."
        ) from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: the {role} is not UTF-8 text. Save it as plain text in the UTF-8 encoding."
        ) from None
