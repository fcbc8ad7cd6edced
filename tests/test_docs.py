import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file

from mercer.cli.arguments import build_parser
from tests.conftest import class_data, houses

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def run_examples(text):
    """Run a page's Python examples in order, and return their variables."""
    variables = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), variables)
    return variables


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    if "import onnxruntime" in text:
        pytest.importorskip("onnxruntime")
    if page != TUTORIAL:  # It has a test of its own.
        run_examples(text)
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


def test_the_tutorial_leads_to_a_served_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = TUTORIAL.read_text(encoding="utf-8")
    answer = run_examples(text)["answer"]
    patient = json.loads(re.search(r"curl \S+ -d '(.*?)'", text, re.DOTALL)[1])
    reply = json.loads(json.dumps(answer(patient)))
    assert reply["interval"][0] < reply["prediction"] < reply["interval"][1]
    assert not reply["unfamiliar"]
    assert answer(patient | {"bmi": 321})["unfamiliar"]
    for line in re.findall(r"^mercer ((?:fit|predict) .*)", text, re.MULTILINE):
        build_parser().parse_args(line.split())


def test_the_demo_beats_the_baseline(mercer_command):
    config = (ROOT / "Makefile").read_text().partition("demo: ")[2].partition("\n\n")[0]
    subprocess.run(
        [sys.executable, ROOT / "examples/diabetes_table.py", "demo/diabetes.csv"], check=True
    )
    printed = [mercer_command(*line.split()).out for line in re.findall(r"/mercer (.*)", config)]
    error, baseline = map(float, re.search(r"rmse +(\S+) +(\S+)", printed[0]).groups())
    assert error < 0.8 * baseline
    assert Path("demo/predictions.csv").read_text().count("\n") == 443
