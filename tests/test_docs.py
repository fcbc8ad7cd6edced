import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file

from tests.conftest import class_data, houses

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    if "import onnxruntime" in text:
        pytest.importorskip("onnxruntime")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target
    for table in re.findall(r"`(benchmarks/results/\S*)`", text):
        assert (ROOT / table).exists(), table


@pytest.mark.parametrize("name", ["README.md", "docs/command-line.md", "docs/libsvm-programs.md"])
def test_command_lines_run(name, mercer_command):
    houses().to_excel("sales.xlsx", index=False)
    houses().to_csv("new.csv", index=False)
    for file in ("train.txt", "test.txt"):
        dump_svmlight_file(*class_data(60, 2), file, zero_based=False)
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / name).read_text("utf-8"), re.DOTALL))
    for script_name, file in re.findall(r"^python (\S+) (\S+)", script, re.MULTILINE):
        subprocess.run([sys.executable, ROOT / script_name, file], check=True)
    lines = re.findall(r"^mercer ([^>\n]*)(?:> (\S+))?", script, re.MULTILINE)
    assert lines
    for words, output in lines:
        Path(output or "printed").write_text(mercer_command(*words.split()).out)


def test_the_demo_beats_the_baseline(mercer_command):
    config = (ROOT / "Makefile").read_text().partition("demo: ")[2].partition("\n\n")[0]
    subprocess.run(
        [sys.executable, ROOT / "examples/diabetes_table.py", "demo/diabetes.csv"], check=True
    )
    printed = [mercer_command(*line.split()).out for line in re.findall(r"/mercer (.*)", config)]
    error, baseline = map(float, re.search(r"rmse +(\S+) +(\S+)", printed[0]).groups())
    assert error < 0.8 * baseline
    assert Path("demo/predictions.csv").read_text().count("\n") == 443
