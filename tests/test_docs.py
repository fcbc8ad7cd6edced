import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target


def test_the_demo_beats_the_baseline(mercer_command):
    recipe = (ROOT / "Makefile").read_text().partition("demo: ")[2].partition("\n\n")[0]
    subprocess.run(
        [sys.executable, ROOT / "examples/diabetes_table.py", "demo/diabetes.csv"], check=True
    )
    printed = [mercer_command(*line.split()).out for line in re.findall(r"/mercer (.*)", recipe)]
    error, baseline = map(float, re.search(r"rmse +(\S+) +(\S+)", printed[0]).groups())
    assert error < 0.8 * baseline
    assert Path("demo/predictions.csv").read_text().count("\n") == 443
