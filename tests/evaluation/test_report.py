import html
import re
import shutil
from statistics import fmean, stdev
from xml.etree import ElementTree

import pytest
from PIL import Image

from common.evaluation import figures
from common.evaluation.comparison import Comparison
from common.evaluation.names import file_name
from tests.evaluation.builders import ODD, VARIANT, dgseg
from tests.support import read_csv, shell

SCORES = ("dice", "iou", "precision", "recall", "accuracy", "asd", "hd95")


@pytest.fixture(scope="module")
def output(bench, data, tmp_path_factory):
    """The shared benchmark, with its own kept masks as two tools, and with a tool that found nothing."""
    folder = tmp_path_factory.mktemp("report")
    output = shutil.copytree(bench.output, folder / "out")
    (folder / "blank").mkdir()
    for label in (data / ODD / "labels").iterdir():
        with Image.open(label) as picture:
            Image.new("L", picture.size).save(folder / "blank" / f"{label.stem}.png")
    for name in ("features-dropped.pdf", "mine.pdf"):
        (output / "figures" / name).touch()
    tools = {"dcac again": output / "runs" / "dcac", "intra again": output / "runs" / "intra", "*": folder / "blank"}
    masks = [word for name, path in tools.items() for word in ("--masks", f"{name}={path}")]
    assert dgseg(data, output, *bench.words, *masks) == (0, "")
    return output


def rows_of(output, name, **wanted):
    return [row for row in read_csv(output / name) if wanted.items() <= row.items()]


@pytest.mark.parametrize("method", ["dcac", "intra"])  # The second was finished before masks were asked for.
def test_kept_masks_read_back_to_the_same_scores(output, method):
    own, again = (
        {row["case"]: [row[key] for key in SCORES] for row in rows_of(output, "cases.csv", method=name)}
        for name in (method, f"{method} again")
    )
    assert own == again and len(own) == 5
    assert any(float(scores[0]) for scores in own.values())


def test_another_tools_masks_are_tested_as_a_method_is(output):
    own, again = (rows_of(output, "summary.csv", method=name) for name in ("dcac", "dcac again"))
    assert {row["metric"] for row in again} == set(SCORES)
    assert [row | {"method": "dcac"} for row in again] == own
    assert again[0]["p"]


def test_the_top_tells_of_blank_predictions_and_of_unknown_training_data(output):
    header = (output / "report.html").read_text().partition("<header>")[2].partition("</header>")[0]
    for top in (header, (output / "table.md").read_text().partition("###")[0]):
        assert "* predicted nothing: no polyp in any case" in top
        assert "dcac predicted nothing" not in top
        assert "cannot know what their model was trained on" in top


def test_source_scores_stand_beside_the_unseen_ones(output):
    run = output / "runs" / "srw" / f"unseen-{ODD}" / "seed-0"
    sides = {"source": read_csv(run / "validation" / "cases.csv"), "unseen": read_csv(run / "cases.csv")}
    spared = [row["case"] for row in read_csv(run / "split.csv") if row["role"] == "validation"]
    assert [row["case"] for row in sides["source"]] == spared  # One a site.
    cells = []
    for rows in sides.values():
        for key in SCORES:
            values = [float(row[key]) for row in rows if row[key]]
            cells.append(f"{fmean(values):.2f}" if key in ("asd", "hd95") else f"{100 * fmean(values):.1f}")
            if key in ("dice", "iou"):
                cells[-1] += f" (±{100 * stdev(values):.1f})"
    table = (output / "table.md").read_text().partition("### Source and unseen sites")[2]
    assert f"| srw | {' | '.join(cells)} |" in table
    assert "| dcac again |" + " n/a |" * 7 in table
    (mean,) = rows_of(output, "overview.csv", method="srw", side="source", metric="recall", site="")
    assert float(mean["mean"]) == pytest.approx(fmean(float(row["recall"]) for row in sides["source"]))


def test_each_figure_is_saved_as_pdf_and_svg_with_names_as_text(output):
    names = {"gains", "cases", "examples", "domain-code-dcac", "features-dcac", "whitening-srw"}
    found = {path.name for path in (output / "figures").iterdir()}
    assert found == {f"{name}.{kind}" for name in names for kind in ("pdf", "svg")} | {"mine.pdf"}
    page = (output / "report.html").read_text()
    assert page.count("<img") == len(names)
    assert VARIANT not in page and html.escape(VARIANT) in page and (output / "runs" / file_name(VARIANT)).is_dir()
    assert all((output / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in names)
    assert {VARIANT, ODD, "dcac again"} <= set(ElementTree.parse(output / "figures" / "cases.svg").getroot().itertext())


def test_every_method_is_shown_on_the_same_cases(output):
    texts = list(ElementTree.parse(output / "figures" / "examples.svg").getroot().itertext())
    cases = [text for text in texts if text.startswith("synthetic_c")]
    dice = {(row["method"], row["case"]): float(row["dice"]) for row in read_csv(output / "cases.csv")}
    methods = dict.fromkeys(row["method"] for row in read_csv(output / "summary.csv"))
    assert len(set(cases)) == 4
    expected = [f"Dice {100 * dice[method, case]:.1f}" for method in methods for case in cases]
    assert [text for text in texts if text.startswith("Dice")] == expected


def test_the_cases_shown_are_chosen_by_all_methods():
    dice = {"deepall": [0.9, 1, 0.1, 0.5, 0.9, 0.3], "dcac": [0.95, 1, 0.2, 0.45, 0.2, 0.3]}
    rows = [
        {"method": method, "seed": 0, "site": "a", "case": str(case), "patient": str(case), "structure": "polyp"}
        | {"unit": "px", "dice": value, "tp": int(value < 1), "fp": 0, "fn": 0}
        for method, values in dice.items()
        for case, value in enumerate(values)
    ]
    assert figures.chosen_cases(Comparison(rows)) == {"Best": 0, "Median": 3, "Worst": 2, "Most disputed": 4}


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_tables_compile_and_print_names_as_typed(output):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (output / "paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    compiled = shell(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"], output)
    assert compiled.returncode == 0, compiled.stdout
    text = shell(["pdftotext", "-layout", "paper.pdf", "-"], output).stdout
    assert len(re.findall(r"Table \d+:", text)) == len(SCORES) + 2
    assert "[w/o] <b>" in text and "<i>&|5%" in text and re.search(r"^ *\* +\d", text, re.MULTILINE)
