"""Opens files: compressed text for reading, and anything for writing atomically."""

import bz2
import gzip
import io
import lzma
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]
LONGEST_LINE = 2**26


def _only_member(path: FilePath) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack it, and name one of them.")
        return archive.open(names[0])


def _zstandard(path: FilePath) -> Any:
    import pyarrow

    return pyarrow.input_stream(os.fspath(path), "zstd")


OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": _zstandard,
}


@contextmanager
def reading(path: FilePath, encoding: str | None = None) -> Iterator[IO[str]]:
    """Open text, which is compressed if its name says so."""
    opener = OPENERS.get(Path(path).suffix.lower(), lambda path: open(path, "rb"))  # noqa: SIM115
    try:
        with opener(path) as raw, io.TextIOWrapper(raw, encoding or "utf-8-sig") as stream:
            yield stream
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding: "
            "--encoding cp1252 for CSV from Excel on Windows, or utf-16 for its Unicode text."
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}.") from None


def read_line(stream: IO[str], path: FilePath) -> str:
    """Return the rest of the line, unless that is past the limit."""
    line = stream.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise ValueError(f"{path} has a line over the limit of {LONGEST_LINE:,} characters.")
    return line


def check_destination(path: FilePath, *inputs: FilePath) -> None:
    """Refuse, before any work is done, a place that cannot be written or that holds an input."""
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    if not path.absolute().parent.is_dir():
        raise ValueError(f"{path} cannot be written: there is no folder {path.parent}.")
    if not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise ValueError(f"{path} cannot be written: permission denied.")
    for other in map(Path, inputs):
        is_same = path.is_file() and other.is_file() and path.samefile(other)
        if is_same or (not path.exists() and path.resolve() == other.resolve()):
            raise ValueError(f"Writing {path} would overwrite {other}. Choose another name.")


@contextmanager
def writing(path: FilePath) -> Iterator[IO[bytes]]:
    """Write a file that replaces ``path`` only when it is whole and on disk."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe cannot be replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    check_destination(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
