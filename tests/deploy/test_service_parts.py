"""The service's config, its routing and its place in the change log."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from common.data import Task
from common.deploy.service.changes import Changes
from common.deploy.service.config import read_config
from common.deploy.service.routing import series_for, takes_picture
from common.errors import DgsegError
from common.io.dicom.headers import Frame
from common.io.dicom.series import Series
from common.recipes import BUILT_IN
from tests.deploy.hospital import PASSWORD, in_the_docs
from tests.io.builders import ct_slices, photograph, slices

TASKS = {name: Task(**recipe.task) for name, recipe in BUILT_IN.items()}


def config_from(folder, text):
    (folder / "password").write_bytes(f"{PASSWORD}\r\n".encode())
    (folder / "dgseg.toml").write_bytes(text.encode())
    return read_config(folder / "dgseg.toml")


def test_a_config_saved_on_windows_is_read_and_the_monitor_is_on_loopback(tmp_path):
    config = config_from(tmp_path, "\ufeff" + in_the_docs("toml").replace("\n", "\r\n"))
    assert config.credentials == f"dgseg:{PASSWORD}" and PASSWORD not in repr(config)
    assert (config.bundles, config.send_to) == (["prostate_mri", "polyp"], ["pacs"])
    assert config.monitor == ("127.0.0.1", 9876)
    assert config_from(tmp_path, in_the_docs("toml") + 'monitor = "9000"').monitor == ("127.0.0.1", 9000)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("http://", f"http://dgseg:{PASSWORD}@", "Give user and password_file"),
        ("http://", "", "no valid address"),
        ('password_file = "password"', f'password = "{PASSWORD}"', "Use password_file"),
        ('"password"', f'"{PASSWORD}"', "cannot be read"),
        ('"password"', PASSWORD, "line 3"),
        ('user = "dgseg"', "", "Give both"),
        ('["pacs"]', '"pacs"', "a list of names"),
        ("send_to", "sendto", "Use send_to"),
        ('["prostate_mri", "polyp"]', "[]", "lacks bundles"),
        ('send_to = ["pacs"]', 'series = {prostate = "t2"}', "not in bundles"),
    ],
)
def test_a_mistake_in_the_config_is_named_without_the_password(tmp_path, old, new, reason):
    with pytest.raises(DgsegError, match=reason) as caught:
        config_from(tmp_path, in_the_docs("toml").replace(old, new))
    assert PASSWORD not in str(caught.value)


def picture(modality, **attributes):
    dataset = photograph(**attributes)
    dataset.Modality = modality
    return dataset


def mr(**attributes):
    return slices(**attributes)[0]


def samples(datasets):
    return [Series([Frame(Path("image"), dataset, 0, 1)]) for dataset in datasets]


@pytest.mark.parametrize(
    ("study", "bundles"),
    [
        ([mr(), mr(SeriesDescription="t1")], ["prostate_mri"]),
        ([mr(SeriesDescription="")], ["prostate_mri"]),
        ([mr(SeriesDescription=""), mr(SeriesDescription="t1")], []),
        ([mr(SeriesDescription="t1")], []),
        ([mr(BodyPartExamined="BRAIN")], []),
        ([mr(StudyDescription="Knee left")], []),
        ([mr(BodyPartExamined="PELVIS", PatientSex="F")], []),
        ([mr(ImageOrientationPatient=[0, 1, 0, 0, 0, -1])], []),
        ([ct_slices(BodyPartExamined="HEAD")[0]], []),
        ([ct_slices(BodyPartExamined="CHEST")[0], picture("OT", StudyDescription="Chest, abdomen")], ["covid19_ct"]),
        ([picture("OP")], ["fundus_cup_disc"]),
        ([picture("ES")], ["barrett", "polyp"]),
        ([picture("ES", StudyDescription="Colonoscopy")], ["polyp"]),
        ([picture("OT", StudyDescription="Gastroscopy")], ["barrett"]),
        ([picture("XC")], []),
        ([picture("DX", BodyPartExamined="ABDOMEN")], []),
    ],
)
def test_a_study_goes_to_the_bundles_that_suit_it(study, bundles):
    every = samples(study)

    def suits(task):
        if task.kind == "picture":
            return any(takes_picture(task, one, every) for one in every)
        return bool(series_for(task, every))

    assert sorted(name for name, task in TASKS.items() if suits(task)) == bundles


def test_a_series_named_in_the_config_is_taken_unless_it_shows_another_body_part():
    every = samples([mr(), mr(SeriesDescription="house"), mr(SeriesDescription="house", BodyPartExamined="BRAIN")])
    assert series_for(TASKS["prostate_mri"], every, "house") == [every[1]]


def change_log(*studies):
    changes = [
        {"Seq": seq, "ID": study, "ChangeType": "StableStudy", "Date": ""} for seq, study in enumerate(studies, 1)
    ]

    def get(path):
        since = int(path.split("since=")[1].split("&")[0])
        return {"Changes": changes[since : since + 2], "Done": since + 2 >= len(changes), "Last": len(changes)}

    return SimpleNamespace(get=get)


@pytest.mark.parametrize(("log", "expected"), [("abcde", "cde"), ("x", "cx"), ("wxyz", "cwxyz")])
def test_a_restart_keeps_what_was_waiting_and_notices_a_new_database(tmp_path, log, expected):
    before = Changes(change_log(*"abc"), tmp_path / "changes.json")
    before.follow()
    before.finish("a")
    before.finish("b")
    before.postpone("c", 1000)
    before.save()
    after, seen = Changes(change_log(*log), tmp_path / "changes.json"), ""
    after.follow()
    while study := after.next_study():
        seen += study
        after.finish(study)
    assert seen == expected
