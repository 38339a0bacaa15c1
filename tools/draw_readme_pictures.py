"""Draws the README's opening picture and its gallery of the five tasks.

python tools/draw_readme_pictures.py docs

The fundus photograph is real, and its outlines are the built-in model's. The other images are phantoms, drawn with
their labels.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy import ndimage

from common import Prediction, load_bundle
from common.cli.demo import BUNDLE, photograph
from common.data import Task
from common.data.orientation import to_working_axes
from common.data.phantoms import PHANTOMS
from common.io.description import COLOURS, colour_of
from common.regions import extent, select

BACKGROUND, TEXT, FAINT = "#101418", "white", "#aab4be"
CAPTIONS = {
    "prostate": "Prostate, MRI",
    "polyp": "Polyps, pictures and video",
    "barrett": "Barrett's oesophagus",
    "covid": "COVID-19 lesions, CT",
}


def panel(figure: Figure, place: tuple[float, float, float, float], image: np.ndarray) -> Axes:
    axes = figure.add_axes(place)
    axes.imshow(image, cmap="gray", interpolation="bicubic")
    axes.set_axis_off()
    return axes


def outline(axes: Axes, region: np.ndarray, colour: tuple[int, ...], width: float) -> None:
    smooth = ndimage.gaussian_filter(region.astype(float), 0.6)
    axes.contour(smooth, [0.5], colors=[np.array(colour) / 255], linewidths=width)


def show_square(axes: Axes, row: float, column: float, side: float) -> None:
    axes.set(xlim=(column - side / 2, column + side / 2), ylim=(row + side / 2, row - side / 2))


def fundus(figure: Figure, place: tuple[float, ...], result: Prediction, task: Task, width: float) -> Axes:
    axes = panel(figure, place, np.moveaxis(result.scan.pixels, 0, 2))
    for number, (name, classes) in enumerate(task.structures.items()):
        outline(axes, select(result.mask, classes), colour_of(name, number, task.described), width)
    return axes


def around_disc(result: Prediction) -> tuple[float, float, float]:
    rows, columns = (extent(result.mask > 0, axis) for axis in (0, 1))
    return (rows.start + rows.stop) / 2, (columns.start + columns.stop) / 2, 1.8 * (rows.stop - rows.start)


def opening(result: Prediction, task: Task) -> Figure:
    figure = Figure((12, 4.2), facecolor=BACKGROUND)
    row, column, side = around_disc(result)
    whole = fundus(figure, (0.01, 0.03, 0.329, 0.94), result, task, 1)
    whole.add_patch(Rectangle((column - side / 2, row - side / 2), side, side, fill=False, color=TEXT, linewidth=0.8))
    show_square(fundus(figure, (0.349, 0.03, 0.329, 0.94), result, task, 2), row, column, side)
    figure.text(0.705, 0.86, "$ dgseg demo", color=TEXT, size=17, family="monospace")
    for number, name in enumerate(task.structures):
        colour = np.array(colour_of(name, number, task.described)) / 255
        figure.text(0.705 + 0.135 * number, 0.72, f"— optic {name}", color=colour, size=14)
    figures = {
        "Cup-to-disc ratio": f"{result.measurements['vertical_cup_to_disc_ratio']:.2f}",
        "Expected Dice": f"{result.assessment['expected_dice']:.2f}",
        "Status": result.status,
    }
    for number, (name, value) in enumerate(figures.items()):
        figure.text(0.705, 0.55 - 0.12 * number, name, color=FAINT, size=15)
        figure.text(0.975, 0.55 - 0.12 * number, value, color=TEXT, size=15, weight="bold", ha="right")
    figure.text(0.705, 0.06, "Photograph: Mikael Häggström, CC0", color=FAINT, size=10)
    return figure


def phantom(figure: Figure, place: tuple[float, ...], name: str) -> None:
    _, _, scan, mask = next(PHANTOMS[name].generate(1, 0))
    if scan.affine is None:
        image, region = np.moveaxis(scan.pixels, 0, 2), mask.classes > 0
    else:
        volume, labels = (to_working_axes(array, scan.affine)[0] for array in (scan.pixels, mask.classes[None]))
        level = np.count_nonzero(labels, axis=(1, 2)).argmax()
        image, region = volume[level], labels[level] > 0
    axes = panel(figure, place, image)
    outline(axes, region, COLOURS[0], 1.5)
    rows, columns = region.shape
    # An endoscope's picture lies at the right of its frame.
    middle = columns - rows / 2 if scan.affine is None else columns / 2
    show_square(axes, rows / 2 - 0.5, middle - 0.5, min(rows, columns))


def gallery(result: Prediction, task: Task) -> Figure:
    figure = Figure((12, 2.95), facecolor=BACKGROUND)
    places = [(0.008 + 0.1984 * number, 0.193, 0.1904, 0.775) for number in range(5)]
    show_square(fundus(figure, places[0], result, task, 1.5), *around_disc(result))
    captions = [("Optic disc and cup", "photograph, model's outline")]
    for place, (name, caption) in zip(places[1:], CAPTIONS.items(), strict=True):
        phantom(figure, place, name)
        captions.append((caption, "phantom with its label"))
    for (left, _, width, _), (title, source) in zip(places, captions, strict=True):
        figure.text(left + width / 2, 0.105, title, color=TEXT, size=12, ha="center")
        figure.text(left + width / 2, 0.035, source, color=FAINT, size=9.5, ha="center")
    return figure


def main(folder: Path) -> None:
    model = load_bundle(BUNDLE)
    result = model.segment(photograph())
    for name, draw in {"demo.jpg": opening, "gallery.jpg": gallery}.items():
        options = {"quality": 85, "optimize": True, "subsampling": 0}
        draw(result, model.task).savefig(folder / name, dpi=110, pil_kwargs=options)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
