"""Files of plain arrays under a JSON header with a format version. Reading one runs no code."""

import json
import pathlib
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from recsim_ope.errors import InputError
from recsim_ope.io.outputs import PathLike

type Arrays = dict[str, np.ndarray]


def write(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    with pathlib.Path(path).open("wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)


def read(path: PathLike, kind: str, newest_version: int) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays. `kind` says what the file should be, such as "saved learner"."""
    try:
        with np.lib.npyio.NpzFile(
            pathlib.Path(path).open("rb"), own_fid=True, allow_pickle=False
        ) as file:
            header, arrays = json.loads(str(file["header"])), dict(file)
        version = int(header["format_version"])
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a {kind}, or is damaged: {error}") from None
    if version > newest_version:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest_version}. "
            "Upgrade recsim_ope."
        )
    return header, arrays


def numbered(name: str, arrays: list[Any]) -> Arrays:
    """Entries for a list of arrays, which `listed` gives back."""
    return {f"{name}/{index}": np.asarray(array) for index, array in enumerate(arrays)}


def listed(name: str, arrays: Arrays) -> list[np.ndarray]:
    return [array for key, array in arrays.items() if key.startswith(f"{name}/")]
