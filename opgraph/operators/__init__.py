"""The built-in operators, which register themselves when this package is imported."""

from opgraph.discovery import import_modules_of
from opgraph.operators.declare import Operator, operator
from opgraph.operators.formulas import elementwise

import_modules_of(__name__)
