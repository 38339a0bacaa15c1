import math

import numpy as np
import pytest
from scipy import stats

from common.evaluation import formats, statistics, tables
from common.evaluation.comparison import Comparison
from common.evaluation.statistics import holm, mean_of_sites, site_mean
from common.evaluation.verdict import judge

SITES = {"small": np.arange(8), "videos": np.repeat(np.arange(10), [1, 1, 2, 2, 3, 4, 5, 7, 11, 16])}


def rows_of(score, methods=("deepall", "dcac"), seeds=3, sites=SITES, structures=("gland",), metric="dice"):
    """``score`` gives a site's cases' values from the method, seed, site and structure."""
    return [
        {"method": method, "seed": seed, "site": site, "case": f"{case:02}", "patient": f"{site}{patient}"}
        | {"structure": structure, "unit": "mm", "dice": 0.5, metric: value}
        for method in methods
        for seed in range(seeds)
        for site, patients in sites.items()
        for structure in structures
        for case, (patient, value) in enumerate(zip(patients, score(method, seed, site, structure), strict=True))
    ]


def gaining(gains, luck=(0, 0, 0)):
    """Scores with a little noise, which each method's gain and, but for the baseline, each seed's luck raise."""
    random = np.random.default_rng(0)

    def score(method, seed, site, structure):
        gain = gains.get((method, structure), gains.get(method, 0)) + (method != "deepall") * luck[seed]
        return 0.7 + gain + random.normal(0, 0.01, len(SITES[site]))

    return score


def test_one_site_of_single_cases_gives_the_paired_t_test():
    random = np.random.default_rng(1)
    scores = {"deepall": random.uniform(0.5, 0.8, (3, 8)), "dcac": random.uniform(0.55, 0.9, (3, 8))}
    rows = rows_of(lambda method, seed, *_: scores[method][seed], sites={"small": SITES["small"]})
    line = Comparison(rows).tables[0].lines[1]
    reference = stats.ttest_rel(scores["dcac"].mean(axis=0), scores["deepall"].mean(axis=0))
    assert line.p == pytest.approx(reference.pvalue, rel=0.1)
    assert line.gain.interval == pytest.approx(reference.confidence_interval(), abs=0.002)
    assert line.seed_deviation == pytest.approx(stats.tstd(scores["dcac"].mean(axis=1)))


def test_sites_weigh_equally_and_combine_as_in_welchs_test():
    random = np.random.default_rng(2)
    few, many = random.normal(0.3, 0.5, 6), random.normal(0.1, 0.3, 60)
    mean = mean_of_sites([site_mean(values, np.arange(len(values))) for values in (few, many)])
    reference = stats.ttest_ind(few / 2, -many / 2, equal_var=False)
    assert mean.value == pytest.approx((few.mean() + many.mean()) / 2)
    assert mean.freedom == pytest.approx(reference.df, rel=0.03)
    assert mean.interval == pytest.approx(reference.confidence_interval(), abs=0.006)


def test_patients_are_resampled_whole():
    patients, random = SITES["videos"], np.random.default_rng(3)
    values = random.normal(size=10)[patients] + random.normal(0, 0.1, len(patients))

    def mean(drawn):
        return np.concatenate([values[patients == patient] for patient in drawn]).mean()

    reference = stats.bootstrap([np.arange(10)], mean, n_resamples=3000, method="percentile", rng=random)
    assert site_mean(values, patients).variance == pytest.approx(reference.standard_error**2 * 10 / 9, rel=0.08)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, math.nan, 0.02]) == pytest.approx([1, math.nan, 0.06], nan_ok=True)


@pytest.mark.parametrize("seed_luck", [0, 0.02])
def test_equal_methods_are_seldom_told_apart(seed_luck, monkeypatch):
    monkeypatch.setattr(statistics, "_RESAMPLES", 500)
    random, trials, by_patients, real = np.random.default_rng(4), 200, 0, 0
    methods = ("deepall", "dcac", "srw")
    for _ in range(trials):
        suits = {(method, site): random.normal(0, 0.04, 10) for method in methods for site in SITES}
        luck = {(method, seed): random.normal(0, seed_luck) for method in methods for seed in range(3)}

        def score(method, seed, site, _, suits=suits, luck=luck):
            return (
                0.7 + suits[method, site][SITES[site]] + luck[method, seed] + random.normal(0, 0.01, len(SITES[site]))
            )

        lines = Comparison(rows_of(score, methods)).tables[0].contenders
        by_patients += any(line.p < 0.05 for line in lines)
        real += any(max(line.p, line.p_with_seeds) < 0.05 for line in lines)
    most = stats.binom.isf(0.01, trials, 0.05)
    assert real <= most
    # Where seeds matter, the test over patients alone is fooled.
    assert by_patients > most if seed_luck else 0 < by_patients <= most


def test_a_clear_gain_wins_but_not_with_two_seeds():
    score, methods = gaining({"dcac": 0.05, "srw": -0.05}), ("deepall", "dcac", "srw")
    verdict = judge(Comparison(rows_of(score, methods)))
    assert verdict.sentence == "dcac is really better than deepall on these sites."
    assert verdict.winners == ["dcac"]
    assert "behind" in verdict.details[1]
    verdict = judge(Comparison(rows_of(score, methods, seeds=2)))
    assert not verdict.winners
    assert "dcac" not in verdict.sentence + "".join(verdict.details)


def test_a_gain_inside_the_seeds_spread_does_not_win():
    comparison = Comparison(rows_of(gaining({"dcac": 0.02}, luck=(-0.03, 0, 0.03))))
    assert comparison.tables[0].lines[1].p < 0.001
    assert not judge(comparison).winners
    assert "luck" in judge(comparison).details[0]


def test_methods_that_see_the_target_come_last_and_never_win():
    rows = rows_of(gaining({"intra": 0.2, "endouda": 0.2}), ("intra", "deepall", "endouda", "dcac"))
    comparison = Comparison(rows, apart=["intra", "endouda"])
    assert comparison.methods == ["deepall", "dcac", "intra", "endouda"]
    assert not judge(comparison).winners
    text = formats.markdown("", [], [tables.score_table(comparison, comparison.tables[0])])
    assert text.index("| dcac") < text.index(tables.APART) < text.index("| intra")


def test_structures_are_averaged_for_the_verdict_and_tabled_singly():
    rows = rows_of(gaining({("dcac", "disc"): 0.1, ("dcac", "cup"): -0.02}), structures=("disc", "cup"))
    comparison = Comparison(rows)
    assert [table.lines[1].gain.value for table in comparison.tables] == pytest.approx([0.04, 0.1, -0.02], abs=0.004)
    assert "behind on the cup" in judge(comparison).details[0]


def test_missing_the_hard_cases_does_not_pass_for_a_better_distance():
    def distance(method, seed, site, _):
        return ["" if method == "dcac" and case < 2 else 20 if case < 2 else 1 + case / 10 for case in range(8)]

    comparison = Comparison(rows_of(distance, sites={"small": SITES["small"]}, metric="asd"))
    table = comparison.tables[1]
    line = table.lines[1]
    assert (line.gain.value, line.undefined) == (0, {"small": 6})
    assert math.isnan(line.p)
    assert tables.score_table(comparison, table).rows[1].cells[0].text == "1.45 [6]"


def test_a_site_of_one_patient_gives_no_interval_and_no_winner():
    sites = SITES | {"small": np.zeros(8, int)}
    comparison = Comparison(rows_of(gaining({"dcac": 0.1}), sites=sites))
    verdict = judge(comparison)
    assert not verdict.winners
    assert "one patient was scored at small" in verdict.details[0]
    shown = [tables.score_table(comparison, comparison.tables[0])]
    assert "nan" not in formats.markdown("", [], shown) + formats.latex("", shown)


def test_masks_of_one_seed_are_tested_over_patients_but_cannot_win():
    rows = rows_of(gaining({"nnunet": 0.1}), ("deepall", "nnunet"))
    assert judge(Comparison(rows)).winners == ["nnunet"]
    comparison = Comparison([row for row in rows if row["method"] == "deepall" or row["seed"] == 0])
    line = comparison.tables[0].lines[1]
    assert line.p < 0.001 and math.isnan(line.p_with_seeds)
    assert not judge(comparison).winners
    assert "Judging nnunet takes masks from 3 or more seeds." in judge(comparison).details
