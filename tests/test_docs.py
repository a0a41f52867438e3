import re

import pytest

from opgraph import catalogue
from tests.conftest import ROOT

PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python\n" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, python, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert python("\n".join([*blocks, "print('done')"]), cwd=tmp_path).endswith("done\n")


def test_the_operator_reference_is_current():
    assert (ROOT / "docs/operators.md").read_text("utf-8") == catalogue.reference() + "\n", (
        "python -m opgraph.catalogue"
    )


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
