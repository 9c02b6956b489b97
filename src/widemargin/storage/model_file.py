"""The model file: an uncompressed zip of `model.json` and numbered `.npy` arrays, then its SHA-256 in hexadecimal."""

import hashlib
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import FileFormatError
from widemargin.runtime.text import printable
from widemargin.storage.atomic import StrPath, replacing
from widemargin.storage.encoding import decode, encode
from widemargin.storage.migration import from_version_1
from widemargin.storage.schema import VERSION, Stored, build

INDEX = "model.json"
DIGEST_BYTES = 64


class _Hashing(io.RawIOBase):
    """Writes to a file, and keeps the checksum of what it wrote."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.hash = file, hashlib.sha256()

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return self.file.write(data)


def save(model: Stored, path: StrPath) -> None:
    """Write a fitted estimator to a file. An existing file is replaced only once the new one is whole.

    Raises
    ------
    TypeError
        If the model holds something other than data, such as a callable kernel.
    """
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(model)
    arrays: list[Array] = []
    index = {"format": "widemargin", "version": VERSION, "model": encode(model, arrays), "arrays": len(arrays)}
    with replacing(path) as file:
        stream = _Hashing(file)
        with zipfile.ZipFile(stream, "w") as archive:  # Its dates are fixed, so one model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(INDEX), json.dumps(index, allow_nan=False))
            for number, array in enumerate(arrays):
                with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        file.write(stream.hash.hexdigest().encode())


def load(path: StrPath) -> Any:
    """Read an estimator that `save` wrote. No code in the file is run.

    Raises
    ------
    FileFormatError
        If the file is not a model, is damaged, or comes from a later release.
    """
    with Path(path).open("rb") as file:
        start = file.read(64)
        if not start.startswith(b"PK") or INDEX.encode() not in start:
            raise FileFormatError(f"{path}: not a widemargin model file")
        content = start + file.read()
    if hashlib.sha256(memoryview(content)[:-DIGEST_BYTES]).hexdigest().encode() != content[-DIGEST_BYTES:]:
        raise FileFormatError(f"{path}: the model file is damaged or cut short: its checksum does not match")
    try:
        return _parse(content)
    except Exception as error:  # A malformed file with a correct checksum can raise anything.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileFormatError(f"{path}: cannot load the model: {printable(cause[:300])}") from error


def _parse(content: bytes) -> Stored:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it has compressed parts")
    if sum(max(member.file_size, member.compress_size) for member in archive.infolist()) > len(content):
        raise ValueError("its parts add up to more than the file")
    index = json.loads(archive.read(INDEX))
    if index["version"] > VERSION:
        raise ValueError(f"its format is version {index['version']}, and this release reads up to {VERSION}. Upgrade.")
    node = decode(index["model"], {number: _array(archive, number, len(content)) for number in range(index["arrays"])})
    if not isinstance(model := build(from_version_1(node) if index["version"] == 1 else node), Stored):
        raise ValueError("it holds no estimator")
    return model


def _array(archive: zipfile.ZipFile, number: int, file_size: int) -> Array:
    """Read one array. NumPy allocates whatever size a header claims, so first check that against the file."""
    part = archive.getinfo(f"{number}.npy")
    with archive.open(part) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{part.filename} is not in version 1.0 of the .npy format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.hasobject or not dtype.itemsize:
            raise ValueError(f"{part.filename} does not hold plain values")
        if member.tell() + math.prod(shape) * dtype.itemsize != part.file_size or (shape and shape[0] > file_size):
            raise ValueError(f"{part.filename} is not of the size that its header states")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)
