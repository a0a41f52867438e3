"""An array of integers, of which some depend on sizes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from opgraph.sizes.expressions import Size, Values


class Words:
    """Each is a sum of products of variables, so a few NumPy calls compute them all, however many there are."""

    def __init__(self, words: Sequence[int]) -> None:
        free = {position: word for position, word in enumerate(words) if type(word) is Size}
        self._fixed = np.array([0 if type(word) is Size else word for word in words], np.int64)
        sizes = {size: number for number, size in enumerate(dict.fromkeys(free.values()))}
        self._positions = np.array(list(free), np.intp)
        self._sizes = np.array([sizes[size] for size in free.values()], np.intp)

        terms = [term for size in sizes for term in size.terms.items()]
        self._first_terms = np.cumsum([0, *(len(size.terms) for size in sizes)])[:-1]
        self._coefficients = np.array([coefficient for _, coefficient in terms], np.int64)
        # A column of variables for each term. Shorter terms are padded with index -1, where `at` puts a 1.
        degree = max((len(product) for product, _ in terms), default=0)
        factors = [(*product, *[-1] * (degree - len(product))) for product, _ in terms]
        self._factors = np.array(factors, np.intp).T.copy()

    def at(self, values: Values) -> NDArray[np.int64]:
        if not self._positions.size:
            return self._fixed.copy()
        try:
            variables = np.array([*values.variables, 1], np.int64)
        except OverflowError:  # a variable that no word uses may be huge, as the end of a slice "to the end" is
            variables = np.array([*values.variables, 1], object)
        terms = np.multiply.reduce(variables[self._factors]) * self._coefficients
        words = self._fixed.copy()
        words[self._positions] = np.add.reduceat(terms, self._first_terms)[self._sizes]
        return words
