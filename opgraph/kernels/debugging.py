"""`OPGRAPH_DEBUG`, a list of topics such as `passes,kernels,verify`."""

import os
import sys


def wants(topic: str) -> bool:
    return topic in os.environ.get("OPGRAPH_DEBUG", "").replace(",", " ").split()


def show(title: str, text: str) -> None:
    print(f"== {title}\n{text}", file=sys.stderr)
