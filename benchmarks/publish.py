"""Runs the benchmarks, and writes their tables into docs/performance.md. All of them take about an hour.

The page names each command in a comment, and what the command prints replaces the text up to the next `<!-- end -->`.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
TABLE = re.compile(r"<!-- python (?P<command>.+) -->\n(?s:.*?)<!-- end -->")


def publish(command):
    print(command, flush=True)
    printed = subprocess.check_output([sys.executable, *shlex.split(command)], cwd=ROOT, text=True)
    table = f"<!-- python {command} -->\n\n{printed.strip()}\n\n<!-- end -->"
    page = TABLE.sub(lambda old: table if old["command"] == command else old[0], PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only the commands that hold one of these")
    words = parser.parse_args().words
    for command in TABLE.findall(PAGE.read_text("utf-8")):
        if any(word in command for word in words):
            publish(command)
