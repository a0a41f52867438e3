"""Progress bars for the examples, which also say when opgraph is compiling."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


class _CompileNotice(logging.Handler):
    def __init__(self, bar: tqdm) -> None:
        super().__init__()
        self.bar, self.announced = bar, False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.announced:
            self.bar.write(f"{self.bar.desc}: compiling kernels, which are cached for later runs")
            self.announced = True


def progress(items: Iterable[Item], title: str) -> Iterator[Item]:
    log = logging.getLogger("opgraph")
    with tqdm(items, desc=title, unit="step") as bar:
        notice = _CompileNotice(bar)
        log.setLevel(logging.INFO)
        log.addHandler(notice)
        try:
            yield from bar
        finally:
            log.removeHandler(notice)
