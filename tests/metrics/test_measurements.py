import numpy as np
import pytest

from common.errors import DgsegError
from common.io.scan import Mask, Scan
from common.metrics import AreaShare, ComponentCount, LungShare, VerticalCupToDiscRatio, VolumeMl


def measure(measurement, classes, pixels=None, affine=None):
    pixels = np.full((3, *classes.shape), 120, np.uint8) if pixels is None else pixels
    values = measurement(Mask(classes, affine), Scan(pixels, affine, name="case7"))
    assert tuple(values) == measurement.columns
    return values[measurement.columns[0]]


def test_volume_on_a_mirrored_sheared_grid():
    classes = np.zeros((9, 8, 7), np.uint8)
    classes[:5, :4, :2], classes[5, :5, :2], classes[8] = 1, 2, 3
    affine = np.diag([-0.5, 2.0, 4.0, 1.0])
    affine[1, 2] = 3
    assert measure(VolumeMl("gland_ml", [1, 2]), classes, affine=affine) == pytest.approx(50 * 4 / 1000)


def test_cup_to_disc_ratio_is_vertical_and_ignores_strays():
    classes = np.zeros((30, 40), np.uint8)
    ratio = VerticalCupToDiscRatio()
    assert measure(ratio, classes) is None
    classes[5:15, 10:30] = 1
    assert measure(ratio, classes) == 0
    classes[7:11, 12:28] = 2
    classes[28, 2] = classes[14, 29] = 2
    assert measure(ratio, classes) == pytest.approx(0.4)


def test_components_join_at_corners_and_specks_can_be_left_out():
    classes = np.zeros((20, 30), np.uint8)
    assert measure(ComponentCount("polyps", [1]), classes) == 0
    classes[:3, :3] = classes[3:6, 3:6] = classes[10:14, 20:25] = classes[18, 1] = 1
    classes[0, 20:] = 2
    assert measure(ComponentCount("polyps", [1]), classes) == 3
    assert measure(ComponentCount("polyps", [1], min_share=0.01), classes) == 2


@pytest.mark.parametrize("frame", [0, 16, 30])
def test_area_share_is_of_the_field_of_view(frame):
    pixels = np.full((3, 60, 100), frame, np.uint8)
    pixels[0, 10:50, 40:90] = 150
    pixels[:, 10:50, 40:45] = [[[28]], [[14]], [[9]]]  # tissue in shadow
    pixels[:, 20:30, 75:90] = 3  # a dark lumen that reaches the field's edge
    pixels[:, 12:14, 2:40] = 255  # lettering that touches the field
    pixels[1, 45:58, 2:20] = 200  # an inset picture
    classes = np.zeros((60, 100), np.uint8)
    classes[30:50, 30:60] = 1  # a third of it lies on the frame
    share = AreaShare("share", [1])
    assert measure(share, classes, pixels) == pytest.approx(400 / 2000)
    assert measure(share, classes, pixels * 0) is None


def test_a_clip_reports_its_fullest_frame():
    classes = np.zeros((3, 10, 20), np.uint8)
    classes[0, :5] = classes[1, 0, 0] = classes[1, 3, 9] = 1
    assert measure(ComponentCount("polyps", [1]), classes) == 2
    assert measure(AreaShare("share", [1]), classes) == 0.5


@pytest.mark.parametrize(
    ("measurement", "affine"),
    [(VolumeMl("ml", [1]), None), (AreaShare("share", [1]), np.eye(4)), (VerticalCupToDiscRatio(), None)],
)
def test_the_wrong_kind_of_scan_is_refused(measurement, affine):
    with pytest.raises(DgsegError, match="case7"):
        measure(measurement, np.zeros((3, 4, 5), np.uint8), affine=affine)


def test_the_area_share_of_a_large_frame():
    rows, columns = np.indices((1023, 1281))
    field = np.hypot(rows - 500, columns - 700) < 480
    lesion = np.zeros(field.shape, np.uint8)
    lesion[300:450, 600:900] = 1
    scan = Scan((field * np.array([200, 90, 70])[:, None, None]).astype(np.uint8))
    assert AreaShare("share", [1])(Mask(lesion), scan)["share"] == pytest.approx(150 * 300 / field.sum(), rel=0.01)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_the_lung_share_counts_a_solid_lesion_as_lung(axes):
    x, y, z = np.meshgrid(
        *(np.arange(-size, size, step) for size, step in ((130, 1.5), (110, 1.5), (118, 4))), indexing="ij"
    )
    lungs = (((np.abs(x) - 55) / 40) ** 2 + (y / 60) ** 2 + (z / 80) ** 2) < 1
    lesion = lungs & (x > 0) & (y < -15)
    image = np.where((x / 115) ** 2 + (y / 85) ** 2 < 1, 40, -1000)
    image[lungs & ~lesion], image[x**2 + y**2 > 128**2] = -850, -3024
    image[((x + 50) / 30) ** 2 + (y / 45) ** 2 + ((z + 101) / 14) ** 2 < 1] = -1000  # The stomach,
    image[(np.hypot(x + 55, y) < 3) & (z > -100) & (z < -70)] = -800  # which the diaphragm does not quite shut off.
    couch = (np.abs(x) < 50) & (y < -98) & (y > -110)
    image[couch | ((np.abs(x) < 9) & (y < -80) & (y > -100) & (z > 108))] = 200  # A head rest joins it to the body.
    image = image + np.random.default_rng(0).normal(0, 20, image.shape)
    affine = np.diag([1.5, 1.5, 4, 1])[:, [*axes, 3]]
    scan = Scan(image.transpose(axes)[None].astype(np.float32), affine)
    share = LungShare("share", [1])
    assert share(Mask(lesion.transpose(axes).astype(np.uint8), affine), scan)["share"] == pytest.approx(
        lesion.sum() / lungs.sum(), rel=0.03
    )
    nothing = Mask(np.zeros(scan.shape, np.uint8), affine)
    assert share(nothing, scan) == {"share": 0}
    assert share(nothing, Scan(np.zeros_like(scan.pixels), affine)) == {"share": None}
