"""Families of operators and converters register themselves, so a new one is one file and is listed nowhere."""

import importlib
import pkgutil


def import_modules_of(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
