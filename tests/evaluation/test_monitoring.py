"""``dgseg report``: what it lists, and when it warns."""

import csv
import html
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from common.evaluation.monitoring.drift import find_drift
from common.evaluation.monitoring.periods import z_scores
from common.evaluation.monitoring.record import read_record
from tests.sharing.builders import dgseg
from tests.support import ROOT


def year(scanner="A", novelty=(1,) * 12, rate=(0.05,) * 12, monthly=40, seed=0, bundle="m 1"):
    random, month = np.random.default_rng(seed), np.arange(12).repeat(monthly)
    flagged = random.random(len(month)) < np.take(rate, month)
    rows = {
        "input": [f"/scans/{scanner}{number}" for number in range(len(month))],
        "output": "",
        "status": np.where(flagged, "review", "ok"),
        "bundle": bundle,
        "novelty": np.take(novelty, month) * random.lognormal(0, 0.18, len(month)),
        "date": [f"2026-{number + 1:02}-{random.integers(1, 29):02}" for number in month],
    }
    return pd.DataFrame(rows).assign(scanner=scanner, flagged=flagged.astype(float))


def found(*parts):
    return [(each.scanner, each.measure, each.months[0], each.months[-1]) for each in find_drift(pd.concat(parts))]


def page(folder, rows=None):
    if rows is not None:
        rows.to_csv(folder / "results.csv", index=False)
    assert dgseg("report", folder) == 0
    return (folder / "report.html").read_text()


def test_the_scores_are_those_of_scipy_s_tests():
    rows = year(novelty=[1] * 9 + [1.1] * 3, rate=[0.05] * 9 + [0.15] * 3)
    dates, period = np.full(len(rows), "2026-01-01"), np.array([[360, 480]])
    novelty, flags = rows["novelty"].round(1).to_numpy(), rows["flagged"].to_numpy()
    ranks = stats.mannwhitneyu(novelty[360:], novelty[:360], use_continuity=False).pvalue
    assert 2 * stats.norm.sf(z_scores(novelty, dates, period, are_flags=False)) == pytest.approx([ranks])
    table = [np.bincount(part.astype(int)) for part in (flags[:360], flags[360:])]
    exact = stats.fisher_exact(table, "greater").pvalue
    assert stats.norm.sf(z_scores(flags, dates, period, are_flags=True)) == pytest.approx([exact])


def test_a_warning_names_the_scanner_and_the_months():
    steady = year("B", seed=1)
    assert found(steady, year(novelty=[1] * 9 + [1.4] * 3)) == [("A", "novelty", "2026-10", "2026-12")]
    assert found(steady, year(rate=[0.05] * 3 + [0.6] * 2 + [0.05] * 7)) == [("A", "flagged", "2026-04", "2026-05")]
    assert found(steady, year(novelty=[1.4] * 12)[-80:]) == [("A", "novelty", "2026-11", "2026-12")]
    few_each = [year(f"S{seed}", [1] * 10 + [1.3] * 2, monthly=1, seed=seed) for seed in range(20)]
    assert found(*few_each) == [(None, "novelty", "2026-11", "2026-12")]


def test_what_is_no_drift_is_seldom_warned_of():
    assert sum(bool(found(year(seed=seed), year("B", [1.4] * 12, seed=seed + 50))) for seed in range(20)) <= 2
    assert found(year()[:240], year(novelty=[1.5] * 12, bundle="m 2")[240:]) == []
    assert found(year(novelty=[1] * 6 + [1.05] * 6, monthly=1000)) == []
    assert sum(bool(found(*[year(monthly=8, seed=seed)] * 10)) for seed in range(10)) <= 1  # Ten frames a patient.
    assert find_drift(year()[:42]) is None


def test_flagged_cases_come_first_and_users_text_stays_text(tmp_path, capsys):
    out = tmp_path / "out"
    (out / "previews").mkdir(parents=True)
    for path in (out / "previews" / "a.png", tmp_path / "private.png"):
        Image.new("RGB", (30, 20)).save(path)
    (out / "previews" / "cut.png").write_bytes(b"\x89PNG")
    rows = year("<b>$A_1$", novelty=[1] * 9 + [1.4] * 3, rate=[0] * 12).assign(preview="previews/a.png", reason="")
    rows.loc[:4, "status"] = ["review", "review", "review", "failed", "superseded"]
    rows.loc[:2, ["preview", "reason"]] = [
        ["previews/a.png", "<script>"],
        ["../private.png", ""],
        ["previews/cut.png", ""],
    ]
    text = page(out, rows)
    assert "<h1>3 of 479 cases need review, and 1 failed.</h1>" in text
    assert text.count("<article") == 4 and text.count("data:image/jpeg") == 2
    assert text.rindex("<article") < text.index("image/svg") and "<script>" not in text and "<b>$A" not in text
    warning = capsys.readouterr().out.splitlines()[1].removeprefix("Drift: ")
    assert "On <b>$A_1$, since 2026-10" in warning and warning in html.unescape(text)


def test_a_long_record_makes_a_page_of_bounded_size(tmp_path):
    text = page(tmp_path, year(rate=[0.5] * 12, monthly=834).assign(reason="The model is unsure of this mask."))
    assert len(text) < 1e6 and "only in results.csv" in text and "no clear change" in text


def test_a_folder_of_0_2_0_and_an_empty_table_are_reported_on(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "stored" / "results_0.2.0", tmp_path / "out")
    text = page(out)
    assert (
        "0 of 4 cases need review, and 1 failed." in text and "cannot be judged" in text and "3 cases with no" in text
    )
    assert "0 of 0 cases" in page(out, year()[:0])


@pytest.mark.parametrize(
    ("spelling", "mark"), [("%d.%m.%Y", ","), ("%-m/%-d/%y", "."), ("%d/%m/%Y %H:%M", "."), ("%-d %b %Y", ".")]
)
def test_a_table_saved_by_a_spreadsheet_reads_the_same(spelling, mark, tmp_path):
    rows = year(monthly=3)
    rows.to_csv(tmp_path / "results.csv", index=False)
    clean = read_record(tmp_path)
    rows["date"] = pd.to_datetime(rows["date"]).dt.strftime(spelling)
    rows.loc[len(rows), ["bundle", "novelty"]] = "Mean", 1.0
    options = {"sep": ";", "decimal": mark, "encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}
    rows.rename(columns=str.title).to_csv(tmp_path / "results.csv", index=False, **options)
    pd.testing.assert_frame_equal(read_record(tmp_path), clean)


def test_what_cannot_be_reported_on_is_refused(tmp_path, capsys):
    assert dgseg("report", tmp_path) == 1 and "holds no results.csv" in capsys.readouterr().err
    year()[:1].assign(date="03/04/2026").to_csv(tmp_path / "results.csv")
    assert dgseg("report", tmp_path) == 1 and "day or with the month" in capsys.readouterr().err
    year()[:1].to_csv(tmp_path / "results.csv")
    (tmp_path / "report.html").write_text("An acceptance test")
    assert dgseg("report", tmp_path) == 1 and (tmp_path / "report.html").read_text() == "An acceptance test"
    assert dgseg("report", tmp_path, "-o", tmp_path / "other.html") == 0
