"""The generated configs, and what follows from a task."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread

import common
from common.data import Split, Survey, Task
from common.engines import BundleWriter, RunFolder
from common.errors import DgsegError
from common.io.dicom.sr import make_sr
from common.methods import build_network
from common.metrics import measurements_of
from common.recipes import BUILT_IN
from common.recipes.files import config_files
from common.store.configs import ids_in_use, open_config
from tests.io.builders import save_series, slices
from tests.io.reports import groups_of, numbers_of
from tests.monai_checks import passes_monai_checks
from tests.programs import assert_valid_dicom
from tests.support import BUNDLES, ROOT, config, read_json, train


@pytest.mark.parametrize("bundle", BUNDLES)
def test_the_shipped_configs_are_not_stale(bundle):
    folder = ROOT / "bundles" / bundle
    shipped = {path.name: path.read_text() for path in (folder / "configs").iterdir()}
    assert shipped == config_files(BUILT_IN[bundle], folder), "Run `python -m common.recipes`."


@pytest.mark.parametrize("name", ["train", "evaluate", "inference"])
@pytest.mark.parametrize("bundle", BUNDLES)
def test_every_entry_is_read(bundle, name):
    entries = read_json(config(bundle, name))
    assert entries.keys() <= ids_in_use(entries, ["initialize", "run"])


@pytest.fixture(scope="module")
def zones(phantoms, tmp_path_factory):
    """The prostate bundle, trained with another task: the gland's front and back, and the two together."""
    folder = tmp_path_factory.mktemp("zones")
    data = shutil.copytree(phantoms("prostate_mri") / "synthetic_a", folder / "data")
    for path in (data / "labels").iterdir():
        label = nib.load(path)
        classes = np.asarray(label.dataobj).copy()
        classes[:, : int(np.nonzero(classes)[1].mean())] *= 2
        nib.save(nib.Nifti1Image(classes, label.affine), path)
    coded = {"category": "anatomy", "code": ["279706003", "SCT", "Peripheral zone"], "colour": [255, 0, 0]}
    task = {
        "task#label_values": [[0], [1], [2]],
        "task#structures": {"gland": [1, 2], "lesion": [1], "disc": [2]},
        "task#descriptions#disc": coded | {"measurements": {"volume_ml": {}, "count": {}}},
    }
    return train("prostate_mri", data, folder / "run", **task) / "bundle"


def test_the_class_count_and_the_metadata_follow_an_overridden_task(zones, tmp_path):
    metadata = read_json(config(zones, "metadata"))
    outputs = metadata["network_data_format"]["outputs"]["pred"]
    assert (outputs["num_channels"], outputs["channel_def"]) == (3, {"0": "background", "1": "lesion", "2": "disc"})
    assert metadata["task"] == "Segmentation of gland, lesion, disc"
    assert passes_monai_checks(zones, tmp_path)


def test_the_columns_the_seg_and_the_report_follow_an_overridden_task(zones, tmp_path):
    model = common.load_bundle(zones)
    result = model.segment(save_series(tmp_path / "in", slices()))
    result.mask[...] = 0
    result.mask[:2, :3], result.mask[2:3, :2] = 1, 2
    mask, voxel_ml = common.io.Mask(result.mask, result.scan.affine), abs(np.linalg.det(result.scan.affine)) / 1000
    figures = {column: value for measure in model.measurements for column, value in measure(mask, result.scan).items()}
    per_slice = {"gland_volume_ml": 8, "lesion_volume_ml": 6, "disc_volume_ml": 2}
    volumes = {column: count * result.mask.shape[2] * voxel_ml for column, count in per_slice.items()}
    assert figures == pytest.approx(volumes | {"disc_count": 1}) and figures.keys() == result.measurements.keys()

    model.save(result, tmp_path / "seg.dcm")
    seg = dcmread(tmp_path / "seg.dcm")
    codes = [segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning for segment in seg.SegmentSequence]
    assert codes == ["Prostate", "Tissue", "Peripheral zone"]
    assert not any("AnatomicRegionSequence" in segment for segment in seg.SegmentSequence)
    lightness, red_green, _ = seg.SegmentSequence[2].RecommendedDisplayCIELabValue
    assert (lightness / 655.35, red_green / 257 - 128) == pytest.approx((53.2, 80.1), abs=1.5)
    make_sr(seg, result.scan, common.io.Findings(measurements=figures), model.task.described).save_as(
        tmp_path / "sr.dcm"
    )
    assert numbers_of(tmp_path / "sr.dcm") == pytest.approx(figures, rel=5e-3)
    assert "Number of lesions" in groups_of(tmp_path / "sr.dcm")["disc"]
    assert_valid_dicom(tmp_path / "seg.dcm")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"structures": {"a": [2]}}, "give the classes 1 to 1"),
        ({"always_present": ["gland"]}, "'gland', which is not one of its structures"),
        ({"label_values": [[0], [1], [1]]}, "one value to two classes"),
        ({"label_values": [0, 1]}, "a list of values for each"),
        ({"descriptions": {"a": {"code": [41216001, "SCT", "Prostate"]}}}, "not a DICOM code"),
        ({"descriptions": {"a": {"color": [1, 2, 3]}}}, "descriptions cannot be read"),
        ({"descriptions": {"a": {"colour": "red"}}}, "not a colour"),
        ({"descriptions": {"a": {"measurements": {"girth": {}}}}}, "'girth' is no measurement"),
        ({"descriptions": {"a": {"measurements": {"count": {"least": 1}}}}}, "does not take the options"),
    ],
)
def test_a_task_that_contradicts_itself_is_refused(entries, message):
    with pytest.raises(DgsegError, match=message):
        measurements_of(Task(**{"kind": "mr", "label_values": [[0], [1]], "structures": {"a": [1]}} | entries))


def test_the_run_folder_and_the_bundle_writer_work_from_plain_python(phantoms, tmp_path):
    root, parser = ROOT / "bundles" / "polyp", open_config("polyp", "train.json", encoder_weights="none")
    split = Split(Survey(phantoms("polyp") / "synthetic_a", parser.get_parsed_content("task")))
    network = build_network("deepall", parser.get_parsed_content("network_def#backbone"), 2, 1)
    record = {"method": "deepall", "seed": 0, "steps": 0, "cases": 11, "sites": ["a"], "source_sites": ["a"]}
    writer = BundleWriter(network, root, tmp_path / "bundle", record, config=parser)
    RunFolder(tmp_path, split).complete([writer])
    assert read_json(tmp_path / "run.json")["finished"]
    stored = common.load_bundle(tmp_path / "bundle").network.state_dict()
    assert all(np.array_equal(tensor, stored[name]) for name, tensor in network.state_dict().items())
