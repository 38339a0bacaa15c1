import numpy as np
import pytest
from PIL import Image

from common.arguments import as_path, as_sites
from common.data import Split, Survey, Task
from common.errors import DgsegError

TASK = Task("picture", [[0], [255]], {"polyp": [1]})


def data_set(folder, sizes, table=None):
    random = np.random.default_rng(0)
    for site, size in sizes.items():
        for part in ("images", "labels"):
            (folder / site / part).mkdir(parents=True)
            for case in range(size):
                pixels = random.integers(0, 2, (8, 12), np.uint8) * 255
                Image.fromarray(pixels).save(folder / site / part / f"{case:03}.png")
    if table:
        (folder / "patients.csv").write_bytes(table.encode())
    return folder


def names(cases):
    return [(case["site"], case["case"]) for case in cases]


@pytest.mark.parametrize("seed", range(5))
def test_patients_never_straddle_a_split(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = [f"{site},{case:03},p{random.integers(15)}" for site in "ab" for case in range(30)]
    folder = data_set(tmp_path, {"a": 30, "b": 30, "c": 5}, "\n".join(["site,case,patient", *rows]))
    split = Split(Survey(folder, TASK), "c", 0.2, 0.2, seed)
    groups = [split.train, split.validation, split.source_test, split.unseen]
    patients = [{case["patient"] for case in group} for group in groups]
    assert all(patients)
    assert sum(map(len, patients)) == len(set().union(*patients))
    assert sum(map(len, groups)) == 65
    assert {case["site"] for case in split.unseen} == {"c"}


def test_each_source_site_validates_unless_it_is_tiny(tmp_path):
    split = Split(Survey(data_set(tmp_path, {"a": 20, "b": 4, "c": 3}), TASK))
    assert [case["site"] for case in split.validation] == ["a", "a", "b"]


def test_official_splits_are_kept(tmp_path):
    rows = ["a,000,,test", "a,001,,val", "b,000,,train", "b,001,,test"]
    folder = data_set(tmp_path, {"a": 10, "b": 4}, "\n".join(["site,case,patient,split", *rows]))
    split = Split(Survey(folder, TASK), "b", 0.3, 0.3)
    assert names(split.source_test) == [("a", "000")]
    assert names(split.validation) == [("a", "001")]
    assert names(split.unseen) == [("b", "001")]
    assert len(split.train) == 8


def test_a_patient_of_a_source_and_a_held_out_site_is_refused(tmp_path):
    folder = data_set(tmp_path, {"a": 2, "b": 2}, "site,case,patient\na,000,P7\nb,001,P7")
    with pytest.raises(DgsegError, match=r"'P7' is in both the held-out site b and the source site a"):
        Split(Survey(folder, TASK), "b")


def test_a_patient_in_two_official_splits_is_refused(tmp_path):
    folder = data_set(tmp_path, {"a": 2}, "site,case,patient,split\na,000,P7,train\na,001,P7,test")
    with pytest.raises(DgsegError, match="official splits test and train"):
        Split(Survey(folder, TASK))


def test_copies_of_an_image_count_as_one_patient(tmp_path):
    images = data_set(tmp_path, {"a": 3}) / "a" / "images"
    Image.open(images / "000.png").convert("RGB").save(images / "002.png")
    assert [case["patient"] for case in Survey(tmp_path, TASK).usable_cases()] == ["a/000", "a/001", "a/000"]


def test_patients_csv_reads_as_a_spreadsheet_saves_it(tmp_path):
    table = "\ufeffOur patients;;\r\nSite;Case ;PATIENT\r\na;000.png;x\r\n;;\r\na;1;x\r\n"
    cases = Survey(data_set(tmp_path, {"a": 3}, table), TASK).usable_cases()
    assert [case["patient"] for case in cases] == ["x", "x", "a/002"]


def test_a_number_that_could_be_two_cases_is_refused(tmp_path):
    folder = data_set(tmp_path, {"a": 3}, "site,case,patient\na,1,x")
    for part in ("images", "labels"):
        (folder / "a" / part / "002.png").rename(folder / "a" / part / "01.png")
    with pytest.raises(DgsegError, match="case '1' of site 'a'"):
        Survey(folder, TASK).usable_cases()


@pytest.mark.parametrize(
    ("as_fire_gives_it", "meant"),
    [
        (("UCL", "HK"), ["HK", "UCL"]),
        ("St-Mary,UCL", ["St-Mary", "UCL"]),
        (440808, ["440808"]),
        (202401, ["2024_01"]),
        ((440808, "HK"), ["440808", "HK"]),
        (1.5, ["1.50"]),
        (None, []),
    ],
)
def test_site_names_survive_the_command_line(as_fire_gives_it, meant):
    assert as_sites(as_fire_gives_it, ["HK", "UCL", "St-Mary", "440808", "2024_01", "1.50"], "holdout") == meant


def test_what_the_command_line_made_ambiguous_is_refused():
    with pytest.raises(DgsegError, match="could be any of"):
        as_sites(202401, ["202401", "2024_01"], "holdout")
    with pytest.raises(DgsegError, match=r"Put \./ before"):
        as_path(202401, "output_dir")


def test_one_site_s_folder_keeps_its_patients_and_its_split(tmp_path):
    rows = ["site,case,patient,split", "a,000,x,test", "a,001,x,test", "b,002,y,test"]
    folder = data_set(tmp_path, {"a": 3, "b": 3}, "\n".join(rows))
    assert names(Split(Survey(folder / "a", TASK)).train) == [("a", "002")]


def test_our_own_outputs_and_notes_may_lie_beside_the_sites(tmp_path):
    data_set(tmp_path, {"a": 2})
    data_set(tmp_path / "runs" / "first", {"previews": 1})
    (tmp_path / "notes").mkdir()
    assert "runs holds images but is not a site" in Survey(tmp_path, TASK).errors[0]
    (tmp_path / "runs" / "first" / "split.csv").touch()
    assert Survey(tmp_path, TASK).errors == []


def test_the_folds_of_one_site_test_each_of_its_patients_once(phantoms):
    survey = Survey(phantoms("polyp"), Task("picture", [[0], [1, 255]], {"polyp": [1]}))
    tested = []
    for fold in range(3):
        split = Split(survey, within_site="synthetic_b", fold=fold)
        assert {case["site"] for _, case in split.roles()} == {"synthetic_b"}
        used = {case["patient"] for case in split.train + split.validation}
        assert used.isdisjoint(case["patient"] for case in split.source_test)
        tested += [case["case"] for case in split.source_test]
    assert sorted(tested) == sorted(case["case"] for case in survey.cases if case["site"] == "synthetic_b")
    for wrong in ({"fold": 3}, {"holdout": "synthetic_a"}):
        with pytest.raises(DgsegError, match="takes one site"):
            Split(survey, within_site="synthetic_b", **wrong)
