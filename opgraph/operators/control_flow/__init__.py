"""Operators that hold sub-nets: loops and branches."""

from opgraph.discovery import import_modules_of

import_modules_of(__name__)
