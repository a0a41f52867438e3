"""An array of integers, of which some depend on sizes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from opgraph.sizes.expressions import Size, Values


class Words:
    """Each is a sum of products of variables, so a few NumPy calls compute them all, however many there are."""

    def __init__(self, words: Sequence[int]) -> None:
        self._fixed = np.array([0 if type(word) is Size else word for word in words], np.int64)
        terms = [(at, *term) for at, word in enumerate(words) if type(word) is Size for term in word.terms.items()]
        products = {product: number for number, product in enumerate(dict.fromkeys(term[1] for term in terms))}
        self._variables = list({variable for product in products for variable in product})
        columns = {variable: column for column, variable in enumerate(self._variables)}
        self._factors = np.full((max(map(len, products), default=0), len(products)), len(columns))  # that of a 1
        for product, number in products.items():
            self._factors[: len(product), number] = [columns[variable] for variable in product]
        rows = np.array([(at, products[product], factor) for at, product, factor in terms], np.int64).reshape(-1, 3)
        self._positions, self._products, self._coefficients = rows.T.copy()

    def at(self, values: Values) -> NDArray[np.int64]:
        words, known = self._fixed.copy(), values.variables
        if self._variables:
            variables = np.array([*(known[variable] for variable in self._variables), 1], np.int64)
            products = np.multiply.reduce(variables[self._factors])
            np.add.at(words, self._positions, products[self._products] * self._coefficients)
        return words
