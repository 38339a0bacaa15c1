"""The DICOM objects of a prediction, and when their UIDs change."""

import shutil
from dataclasses import replace

import pytest
import torch
from pydicom import dcmread

from common import io, load_bundle
from common.cli import main
from common.engines.prediction.dicom_results import dicom_results
from tests.io.builders import save_series, slices
from tests.sharing.builders import STORED, edit
from tests.video.builders import moving, write_clip


@pytest.fixture(scope="module")
def model():
    return load_bundle("prostate_mri")


def uids(objects):
    return {uid for one in objects.values() for uid in (one.SOPInstanceUID, one.SeriesInstanceUID)}


def every_uid(objects):
    return [element.value for one in objects.values() for element in one.iterall() if element.VR == "UI"]


def test_a_rerun_from_another_folder_gives_the_same_uids(model, tmp_path):
    series = slices()
    first = model.segment(save_series(tmp_path / "a", series))
    again = load_bundle("prostate_mri")
    second = again.segment(save_series(tmp_path / "b", series[::-1], "other"))
    objects = dicom_results(model, first, rtstruct=True)
    assert every_uid(objects) == every_uid(dicom_results(again, second, reason="Another.", rtstruct=True))
    assert len({one.SOPInstanceUID for one in objects.values()}) == len(objects)
    model.save(first, tmp_path / "seg.dcm")
    assert dcmread(tmp_path / "seg.dcm").SOPInstanceUID == objects["seg"].SOPInstanceUID


def test_a_few_voxels_from_other_hardware_make_no_second_set(model, tmp_path):
    first = model.segment(save_series(tmp_path, slices()))
    elsewhere = load_bundle("prostate_mri", "cpu", "float32")
    output, assessment, suspicions = elsewhere.assess(first.scan)
    output.classes[:2, 0, 0] ^= 1
    second = elsewhere.judge(first.scan, output, assessment, suspicions)
    assert (first.mask != second.mask).any()
    sets = [dicom_results(*each, rtstruct=True, captures=False) for each in ((model, first), (elsewhere, second))]
    assert uids(sets[0]) == uids(sets[1])


def test_a_streamed_clip_has_the_uid_of_one_that_is_read_whole(tmp_path):
    clip = write_clip(tmp_path / "clip.dcm", moving(2))
    assert main(["predict", "polyp", str(clip), "-o", str(tmp_path / "out"), "--no-previews"]) == 0
    polyp = load_bundle("polyp")
    whole = dicom_results(polyp, polyp.segment(clip), captures=False)["seg"]
    assert dcmread(tmp_path / "out" / "masks" / "clip.dcm").SOPInstanceUID == whole.SOPInstanceUID


def test_a_bundle_keeps_its_uids_when_it_moves_but_not_when_its_config_changes(tmp_path):
    study = save_series(tmp_path / "study", slices())
    moved = shutil.copytree(STORED, tmp_path / "bundle")

    def uid(bundle):
        model = load_bundle(bundle)
        return dicom_results(model, model.segment(study), captures=False)["seg"].SOPInstanceUID

    assert (before := uid(STORED)) == uid(moved)
    edit(moved, "inference", postprocessing={"_target_": "common.transforms.ToSourceMaskd"})
    assert uid(moved) != before


def test_other_images_another_model_or_an_edited_mask_change_every_uid(model, tmp_path):
    series = slices()
    prediction = model.segment(save_series(tmp_path / "whole", series))
    shorter = model.segment(save_series(tmp_path / "shorter", series[:-1]))
    retrained = load_bundle("prostate_mri")
    with torch.no_grad():
        next(retrained.network.parameters()).mul_(1.001)
    recalibrated = load_bundle("prostate_mri")
    recalibrated.calibration = replace(model.calibration, novelty_limit=9.0)
    edited, edited_in_place = prediction.mask.copy(order="K"), model.segment(prediction.scan)
    edited[0, 0, 0] ^= 1
    edited_in_place.mask[1, 0, 0] ^= 1
    variants = [
        (model, prediction),
        (model, shorter),
        (retrained, prediction),
        (model, replace(prediction, mask=edited)),
        (model, edited_in_place),
        (recalibrated, prediction),
        (model, replace(prediction, scan=replace(prediction.scan, notes=(io.Doubt("Odd."),)))),
        (model, replace(prediction, scan=replace(prediction.scan, pixels=prediction.scan.pixels + 1))),
    ]
    found = [uids(dicom_results(*variant, rtstruct=True)) for variant in variants]
    assert len(set().union(*found)) == sum(map(len, found))
