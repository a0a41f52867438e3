"""Names for the blobs that users do not name."""

from collections import Counter
from collections.abc import Iterable


class Names:
    """The blob names in use. Generated ones hold an `@`, so a name that a user picks later is free too."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._issued: Counter[str] = Counter()

    def fresh(self, stem: str, tag: str = "") -> str:
        """`fresh("x", "grad")` is `x@grad`, then `x@grad2`. `fresh("FC")` is `FC@1`, then `FC@2`."""
        prefix = f"{stem}@{tag}"
        while True:
            self._issued[prefix] += 1
            count = self._issued[prefix]
            name = prefix if tag and count == 1 else f"{prefix}{count}"
            if name not in self.taken:
                self.taken.add(name)
                return name
