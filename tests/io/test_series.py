"""Which series of a study is taken, what is doubted of it, and images that came twice."""

import copy
import json

import numpy as np
import pytest
from pydicom import uid

from common.io import Doubt, SeriesRule, find_inputs, read_scan
from common.io.anatomy import parts_named
from tests.io.builders import (
    STORED,
    ct_slices,
    enhanced,
    item,
    make_affine,
    photograph,
    refused,
    save,
    save_series,
    slices,
)
from tests.support import ROOT


def rule_of(bundle):
    config = json.loads((ROOT / "bundles" / bundle / "configs" / "inference.json").read_text())
    return SeriesRule.from_config(config["task"]["series"])


PROSTATE, CHEST = rule_of("prostate_mri"), rule_of("covid19_ct")
SAGITTAL = make_affine((0, 90, 0))
WIDE = make_affine(spacing=(1, 1.6, 3))
THICK = make_affine(spacing=(0.5, 0.8, 5))


def named(description, **attributes):
    return {"SeriesDescription": description, **attributes}


def study(folder, make, *others, **wanted):
    """The wanted series, numbered 9, before others that hold different pixels."""
    for number, attributes in enumerate(others, 11):
        shared = {"stored": STORED + 1, "SeriesInstanceUID": f"1.2.4.{number}", "SeriesNumber": number}
        save_series(folder, make(**shared | attributes), f"S{number}_")
    return save_series(folder, make(**{"SeriesNumber": 9} | wanted))


def taken(folder, kind="mr", **options):
    """The notes, once the pixels are known to be the wanted series'."""
    scan = read_scan(folder, kind, **options)
    np.testing.assert_array_equal(scan.pixels[0].T, STORED - (1024.0 if kind == "ct" else 0))
    return " ".join(scan.notes)


def doubts(path, kind, rule, **options):
    return " ".join(note for note in read_scan(path, kind, rule=rule, **options).notes if isinstance(note, Doubt))


@pytest.mark.parametrize("wanted", [named("AX T2 FRFSE"), named("", EchoTime=104, RepetitionTime=5000)])
def test_the_axial_t2_is_chosen(tmp_path, wanted):
    others = [
        {"affine": SAGITTAL},
        named("t1_tse_tra", EchoTime=10, RepetitionTime=600),
        named("", ScanningSequence="EP", EchoTime=90, RepetitionTime=4000),
        *map(named, ["t2_haste_localizer", "t2_tse_fs_tra", "T2 map", "t2_tirm_tra", "T2* GRE"]),
        {"ImageType": ["DERIVED", "SECONDARY"]},
    ]
    assert "Of 10 series, series 9" in taken(study(tmp_path, slices, *others, **wanted), rule=PROSTATE)


@pytest.mark.parametrize(
    ("wanted", "other", "why"),
    [
        ({"AcquisitionTime": "102600"}, {"AcquisitionTime": "101500"}, "later"),
        (named("t2_blade_tra", SeriesTime="102600"), {"SeriesTime": "101500"}, "later"),
        ({"SeriesDate": "20240102", "SeriesTime": "0002"}, {"SeriesDate": "20240101", "SeriesTime": "2355"}, "later"),
        ({}, {"SeriesNumber": 4}, "later"),
        ({}, {"stored": STORED[:4] + 1}, "complete"),
        ({}, {"affine": WIDE}, "small field"),
        ({}, named("T2 AX whole pelvis"), "small field"),
        ({}, named("t2_haste_tra"), "single-shot"),
        ({}, named("t2_trufi_tra"), "steady-state"),
        ({}, named("T2 ax", SequenceName="*h2d1_256"), "single-shot"),
        ({}, named("t2_space_tra", SliceThickness=1), "3D"),
        (named("Ax T2 FRFSE", ImageType=["DERIVED"]), named("ORIG: Ax T2 FRFSE"), "unfiltered"),
        (named("sT2 TRA", ImageType=["DERIVED", "PRIMARY"]), named("T2W_TSE pelvis", affine=WIDE), "small field"),
    ],
)
def test_a_radiologists_choice_of_t2(tmp_path, wanted, other, why):
    notes = taken(study(tmp_path, slices, other, **wanted), rule=PROSTATE)
    assert "series 9" in notes and why in notes.partition("because")[2]


def kernel(name, description="Thorax", **attributes):
    return named(description, ConvolutionKernel=name, **attributes)


@pytest.mark.parametrize(
    ("wanted", "other", "why"),
    [
        (kernel("B70f"), kernel("B31f"), "sharp"),
        (kernel(["Bl57d", "3"]), kernel(["Br40d", "3"]), "sharp"),
        (kernel("YB"), kernel("B", "Thorax lung window"), "sharp"),
        (kernel("BONEPLUS"), kernel("STANDARD"), "sharp"),
        (kernel("LUNG"), kernel("BONE"), "kernel for the chest"),
        (kernel("B70f", "Thorax 3.0"), kernel("B70f", "Thorax 5.0", affine=THICK, stored=STORED[:4]), "thinnest"),
        (kernel("B31f"), kernel("B70f", "Monitoring"), "bolus"),
        (kernel("B70f", "Lung insp"), kernel("B70f", "Lung exp"), "expiration"),
        (kernel("B31f"), kernel("B70f", ""), "named as the chest"),
    ],
)
def test_a_radiologists_choice_of_chest_ct(tmp_path, wanted, other, why):
    unsuited = [
        named("Chest", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        kernel("B70f", "Abdomen", BodyPartExamined="CHEST"),
        kernel("B70f", "Lung MIP"),
        kernel("B70f", "Lung", affine=SAGITTAL),
        kernel("B70f", affine=make_affine(spacing=(0.5, 0.8, 0))),
    ]
    notes = taken(study(tmp_path, ct_slices, other, *unsuited, **wanted), "ct", rule=CHEST)
    assert "Of 7 series, series 9" in notes and why in notes.partition("because")[2]


def test_the_rule_decides_and_not_the_modality(tmp_path):
    study(tmp_path / "mr", slices, {}, named("t1_tse_tra"), **named("t1_mprage_sag", affine=SAGITTAL))
    assert "a sagittal T1" in taken(tmp_path / "mr", rule=SeriesRule(plane="sagittal", weighting="t1"))
    study(tmp_path / "ct", ct_slices, kernel("B30f"), kernel("B70f", "Abdomen"), **kernel("B30f", "Abdomen"))
    assert "a liver CT" in taken(tmp_path / "ct", "ct", rule=SeriesRule(body_parts=["liver"], kernel="soft"))


def test_with_no_rule_only_general_preferences_apply(tmp_path):
    others = [{"affine": SAGITTAL}, named("scout"), {"ImageType": ["DERIVED"]}, {"SeriesNumber": 2}]
    assert "later" in taken(study(tmp_path, slices, *others, **named("t2_tse_tra repeat")))


@pytest.mark.parametrize(
    ("make", "rule", "wanted", "other"),
    [
        (slices, None, {}, named("t1_tse_sag", affine=SAGITTAL)),
        (slices, None, {}, named("ADC", ImageType=["DERIVED"])),
        (slices, None, named("sequence a"), named("sequence b")),
        (slices, None, named("t1 pre"), named("t1 post")),
        (ct_slices, None, named("Head"), named("Abdomen", ImageType=["DERIVED"])),
        (ct_slices, None, kernel("B30f"), kernel("B70f")),
        (ct_slices, CHEST, named("Thorax arterial"), named("Thorax venous")),
        (slices, PROSTATE, {}, {"affine": make_affine(origin=(11, -22, 60))}),
    ],
)
def test_series_that_show_different_things_are_listed(tmp_path, make, rule, wanted, other):
    with refused("several series", "series 9", "series 11", "--series"):
        read_scan(study(tmp_path, make, other, **wanted), "mr" if make is slices else "ct", rule=rule)


def test_series_are_listed_when_none_suits(tmp_path):
    with refused("no series", "an axial T2", "sagittal", "series 9 't1'"):
        read_scan(study(tmp_path, slices, {"affine": SAGITTAL}, **named("t1")), "mr", rule=PROSTATE)


def test_a_lone_series_of_another_kind_is_read_with_a_doubt(tmp_path):
    save_series(tmp_path, slices(STORED, SAGITTAL))
    assert "sagittal" in doubts(tmp_path, "mr", PROSTATE) and not doubts(tmp_path, "mr", None)


def test_a_series_is_named_by_number_uid_or_pattern(tmp_path):
    study(tmp_path, slices, {}, named("t1 (a)"), named("t2_haste_sag", affine=SAGITTAL), **named("T2_HASTE (b)"))
    for asked in (9, "009", "1.2.3.1", "t2_haste (b)", "(b", "haste", "*haste ?b*", r"^t2.*\(b\)$"):
        assert "as --series asks" in taken(tmp_path, rule=PROSTATE, series=asked)
    assert "does not look like" in doubts(tmp_path, "mr", PROSTATE, series=12)
    for asked in (2, "flair", "["):
        with refused("no series that matches", "series 12 't1 (a)'"):
            read_scan(tmp_path, "mr", rule=PROSTATE, series=asked)


@pytest.mark.parametrize(
    ("rule", "header", "doubted"),
    [
        (PROSTATE, {"BodyPartExamined": "BRAIN"}, "the brain"),
        (PROSTATE, {"BodyPartExamined": "LSPINE"}, "the spine"),
        (PROSTATE, {"BodyPartExamined": "UTERUS"}, "the uterus"),
        (PROSTATE, {"StudyDescription": "MRI KNEE LEFT"}, "the knee"),
        (PROSTATE, {"AnatomicRegionSequence": [item(CodeMeaning="Liver")]}, "the liver"),
        (PROSTATE, {"PatientSex": "F"}, "sex"),
        (PROSTATE, {"BodyPartExamined": "ABDOMEN", "PatientSex": "O"}, ""),
        (PROSTATE, {"BodyPartExamined": "WHOLEBODY", "StudyDescription": "head first, endorectal"}, ""),
        (PROSTATE, {"BodyPartExamined": "ABDOMENPELVIS", "StudyDescription": "MRI SPINE"}, ""),
        (CHEST, named("Chest", BodyPartExamined="HEAD"), "the head"),
        (CHEST, {"BodyPartExamined": "ABDOMEN"}, "the abdomen"),
        (CHEST, named("Thorax", BodyPartExamined="ABDOMEN"), ""),
        (CHEST, {"BodyPartExamined": "CHEST_ABDOMEN", "PatientSex": "F"}, ""),
        (CHEST, {"BodyPartExamined": "CHESTABDPELVIS"}, ""),
    ],
)
def test_another_body_part_or_sex_is_a_doubt(tmp_path, rule, header, doubted):
    make, kind = (slices, "mr") if rule is PROSTATE else (ct_slices, "ct")
    found = doubts(save_series(tmp_path, make(**header)), kind, rule)
    assert doubted in found if doubted else not found


@pytest.mark.parametrize(
    ("bundle", "sound", "other"),
    [("polyp", "RECTUM", "STOMACH"), ("barrett", "ESOPHAGUS", "COLON"), ("fundus_cup_disc", "HEAD", "SKIN")],
)
def test_a_photograph_of_another_body_part_is_a_doubt(tmp_path, bundle, sound, other):
    sound, other = (save(tmp_path / part, photograph(BodyPartExamined=part)) for part in (sound, other))
    assert not doubts(sound, "picture", rule_of(bundle))
    assert other.name.lower() in doubts(other, "picture", rule_of(bundle))


def test_words_inside_other_words_name_nothing():
    assert not parts_named("Darstellung, endorectal coil, corrected, Gastroenterology, handling, head to foot")


@pytest.mark.parametrize(
    ("entries", "phrase"),
    [
        ({"plane": "transverse"}, "axial, coronal"),
        ({"body_parts": "chest"}, "a list"),
        ({"body_parts": ["tail"]}, "liver"),
        ({"planes": "axial"}, "field_of_view"),
    ],
)
def test_a_mistaken_rule_is_refused(entries, phrase):
    with refused("series rule", phrase):
        SeriesRule.from_config(entries)


@pytest.mark.parametrize("place", ["series/again.dcm", "series/resent/IM2", "resent/IM2", "IM2"])
def test_a_slice_sent_twice_is_used_once(tmp_path, place):
    series = slices()
    save_series(tmp_path / "series", series)
    again = copy.deepcopy(series[2])
    again.compress(uid.RLELossless, generate_instance_uid=False)
    save(tmp_path / place, again)
    (found,) = find_inputs(tmp_path, "mr")
    assert "came twice" in taken(found)

    series[2].PixelData = (STORED[2] + 1).tobytes()
    save(tmp_path / place, series[2])
    with refused("differ in their pixels", place):
        read_scan(found, "mr")


def test_a_whole_series_sent_twice_within_its_study(tmp_path):
    series, volume = slices(), enhanced(slices())
    for name in ("a", "b"):
        save_series(tmp_path / "study" / name, series)
        save(tmp_path / "enhanced" / name, volume)
    save_series(tmp_path / "study" / "c", slices(STORED, SAGITTAL, SeriesInstanceUID="1.2.5"))
    assert find_inputs(tmp_path / "study", "mr") == [tmp_path / "study"]
    assert "6 of its files" in taken(tmp_path / "study") and "1 of its files" in taken(tmp_path / "enhanced")


def test_slices_that_share_one_uid_are_not_copies(tmp_path):
    assert not taken(save_series(tmp_path, slices(SOPInstanceUID="1.2.3.4")))


@pytest.mark.parametrize(
    ("name", "kind", "doubted"),
    [
        ("prostate_oblique", "mr", ""),
        ("prostate_three_series", "mr", ""),
        ("covid_ct_jpeg_lossless", "ct", ""),
        ("ct_gantry_tilt", "ct", "the brain"),
    ],
)
def test_real_studies_are_doubted_only_with_cause(real_dicom, name, kind, doubted):
    found = doubts(real_dicom / name, kind, PROSTATE if kind == "mr" else CHEST)
    assert doubted in found if doubted else not found
