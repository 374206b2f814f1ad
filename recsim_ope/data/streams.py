"""Items that are read again on each pass, and how to work on those and on lists alike."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator


@dataclasses.dataclass(frozen=True)
class Stream[Item]:
    """Items that are made afresh on each pass."""

    start: Callable[[], Iterator[Item]]

    def __iter__(self) -> Iterator[Item]:
        return self.start()


def mapped[Item, Mapped](
    function: Callable[[Item], Mapped], items: Iterable[Item]
) -> Iterable[Mapped]:
    """Of a stream, another stream; of items in memory, results that are worked out once."""
    if isinstance(items, Stream):
        return Stream(lambda: map(function, items))
    return [function(item) for item in items]
