"""The directory that a command writes in. It replaces only what the same command wrote there.

The record of what that is stands in comments at the end of operative_config.gin.
"""

import contextlib
import hashlib
import itertools
import pathlib
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence

import gin

from recsim_ope.errors import InputError
from recsim_ope.io import outputs

type Product = str | Callable[[pathlib.Path], None]
_CONFIG = "operative_config.gin"
_COMMANDS = "demo|evaluate|simulate|train_agent|train_dice|train_policy"
_SECONDS_TO_WRITE = 60
_REMEDY = "Choose another --base_dir, or move that away."


class Workspace(contextlib.ExitStack):
    """Holds the directory from `claim` to the end of a `with` block.

    Args:
      command: the name of its gin configurable.
      products: the names of the files and directories that it writes.
    """

    def __init__(self, base_dir: str, command: str, products: Sequence[str]) -> None:
        super().__init__()
        self._directory, self._command, self._products = outputs.local(base_dir), command, products

    def claim(self, inputs: Iterable[str] = ()) -> None:
        """Fails now, rather than after the long work, if a product could not be written."""
        for source, name in itertools.product(inputs, self._products):
            product = (self._directory / name).resolve()
            if pathlib.Path(source).resolve().is_relative_to(product):
                raise InputError(
                    f"This run reads {source}, and would replace it with its own {name}. "
                    "Choose another --base_dir."
                )
        try:
            self.enter_context(outputs.exclusive(self._directory))
            tempfile.TemporaryFile(dir=self._directory).close()
        except OSError as error:
            raise InputError(
                f"--base_dir {self._directory} cannot be written to: {error.strerror}."
            ) from None
        self._earlier_records()

    def save(self, products: Mapping[str, Product]) -> None:
        """Writes every product, and the operative config, before replacing any earlier one."""
        with contextlib.ExitStack() as stack:
            records = []
            for name, product in products.items():
                draft = stack.enter_context(outputs.replacing(self._directory / name))
                if isinstance(product, str):
                    draft.write_text(product, encoding="utf-8")
                else:
                    product(draft)
                records.append(_record(draft))
            # A run that is killed among its renames leaves some of the earlier products.
            records = sorted({*records, *self._earlier_records()})
            draft = stack.enter_context(outputs.replacing(self._directory / _CONFIG))
            draft.write_text("\n".join([gin.operative_config_str(), *records, ""]), "utf-8")
        print(f"\nWrote {', '.join([*products, _CONFIG])} in {self._directory}")

    def _earlier_records(self) -> list[str]:
        """Of the products that are there, once it is known that this command wrote them."""
        config = self._directory / _CONFIG
        text = config.read_text("utf-8", "replace") if config.exists() else ""
        writer = re.search(rf"^# Parameters for (?:[\w.]+\.)?({_COMMANDS}):", text, re.MULTILINE)
        if config.exists() and not (writer and writer[1] == self._command):
            whose = f"recsim-ope {writer[1].replace('_', '-')}" if writer else "another program"
            raise InputError(f"{self._directory} holds the results of {whose}. {_REMEDY}")
        paths = [self._directory / name for name in self._products]
        records = {path: _record(path) for path in paths if path.exists() and not _is_empty(path)}
        for path, record in records.items():
            # The first release kept no records, but wrote its config with its products.
            if not writer or not (record in text if "# Wrote " in text else _as_old(path, config)):
                raise InputError(
                    f"{path} was not written by this command, or has been changed since. {_REMEDY}"
                )
            if path.is_dir():
                outputs.check_replaceable(path)
        return list(records.values())


def _as_old(path: pathlib.Path, other: pathlib.Path) -> bool:
    return abs(path.stat().st_mtime - other.stat().st_mtime) < _SECONDS_TO_WRITE


def _is_empty(path: pathlib.Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _record(path: pathlib.Path) -> str:
    digest = hashlib.sha256()
    for file in filter(pathlib.Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file.open("rb") as contents:
            digest.update(hashlib.file_digest(contents, "sha256").digest())
    return f"# Wrote {path.name} {digest.hexdigest()[:16]}"
