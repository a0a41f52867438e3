import re

import pytest

from opgraph import catalogue
from tests.support import ROOT

PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python\n" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, python, tmp_path):
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert python("\n".join([*blocks, "print('done')"]), cwd=tmp_path).endswith("done\n")


@pytest.mark.parametrize("file", catalogue.FILES)
def test_the_generated_files_are_current(file):
    assert (ROOT / file).read_text("utf-8") == catalogue.FILES[file]() + "\n", "python -m opgraph.catalogue"


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_listings_are_as_the_printers_give_them(python):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    (code,), listings = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "text"))
    printed = python(f"import sys\nsys.stderr = sys.stdout\n{code}", OPGRAPH_DEBUG="passes")
    assert len(listings) == 5
    assert [listing for listing in listings if listing not in printed] == []
