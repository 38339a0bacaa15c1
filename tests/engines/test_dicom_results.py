"""The DICOM objects of a prediction, and when their UIDs change."""

import copy
from dataclasses import replace

import pytest
import torch
from pydicom import dcmread

from common import load_bundle
from common.engines.prediction.dicom_results import dicom_results
from tests.io.builders import save_series, slices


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


def test_whatever_changes_the_result_changes_every_uid(model, tmp_path):
    series = slices()
    prediction = model.segment(save_series(tmp_path / "whole", series))
    shorter = model.segment(save_series(tmp_path / "shorter", series[:-1]))
    retrained = load_bundle("prostate_mri")
    with torch.no_grad():
        next(retrained.network.parameters()).mul_(1.001)
    edited = copy.copy(prediction.mask)
    edited[0, 0, 0] ^= 1
    variants = [
        (model, prediction),
        (model, shorter),
        (retrained, prediction),
        (model, replace(prediction, mask=edited)),
        (model, replace(prediction, doubts=() if prediction.doubts else ("Odd.",))),
        (model, replace(prediction, scan=replace(prediction.scan, pixels=prediction.scan.pixels + 1))),
    ]
    found = [uids(dicom_results(*variant, rtstruct=True)) for variant in variants]
    assert len(set().union(*found)) == sum(map(len, found))
