import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target


def test_the_demo_prints_a_line_for_each_model(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    errors = dict(
        re.findall(r"^(\w+|\(the mean\)) +([\d.]+)", capsys.readouterr().out, re.MULTILINE)
    )
    assert all(
        float(errors[name]) < float(errors["(the mean)"])
        for name in ("SVR", "KernelRidge", "LSSVR")
    )
