"""How the polyp bundle does on a labelled video, and how often frames are marked as blurred or outside the body.

    DGSEG_DATA=DATA python benchmarks/video_findings.py [BUNDLE]

DATA/polyp_video holds clip.mp4, and clip_boxes.json with each frame's boxes as left, top, right and bottom.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import skimage.data
from PIL import Image, ImageFilter
from timing import DATA

from common import Predictor, load_bundle
from common.io.video import open_video
from common.regions import components

LEAST_SHARE = 0.001
STILLS = ("polyp/kvasir", "polyp/clinicdb", "polyp/bkai_fice", "barrett/wli", "barrett/nbi")
SCENES = ("astronaut", "coffee", "chelsea", "rocket", "camera", "brick", "page", "colorwheel")


def scores(masks: Sequence[np.ndarray], boxes: Sequence[Sequence[dict]]) -> str:
    """A polyp is found if a part of the mask covers the centre of its box. A part that touches no box is false."""
    found, false, counts = [], [], []
    for mask, labelled in zip(masks, boxes, strict=True):
        numbered, sizes = components(mask > 0, corners=True)
        parts = set(np.flatnonzero(sizes >= LEAST_SHARE * mask.size) + 1)
        corners = [box["bbox"] for box in labelled]
        found += [numbered[(top + bottom) // 2, (left + right) // 2] in parts for left, top, right, bottom in corners]
        touching = {part for left, top, right, bottom in corners for part in numbered[top:bottom, left:right].flat}
        false.append(len(parts - touching))
        counts.append(len(parts))
    return f"{sum(found)} of {len(found)} | {sum(false)} | {np.count_nonzero(np.diff(counts))}"


def views(model: Predictor, pictures: Iterator[Image.Image]) -> str:
    counts = Counter(next(iter(model.segment_video([np.asarray(picture)]))).view for picture in pictures)
    return " | ".join(str(counts[view]) for view in ("clear", "blurred", "dark", "out_of_body"))


def stills(folder: str, count: int) -> Iterator[Image.Image]:
    paths = sorted((DATA / folder / "images").iterdir())
    return (Image.open(paths[index]).convert("RGB") for index in np.linspace(0, len(paths) - 1, count, dtype=int))


def main(bundle: str = "polyp") -> None:
    model, clip = load_bundle(bundle), DATA / "polyp_video" / "clip.mp4"
    boxes = json.loads(clip.with_name("clip_boxes.json").read_text())["frames"]
    video = model.segment_video(clip)
    frames = list(video)
    print("| | Polyps found | False marks | Changes of the count |\n|---|---|---|---|")
    print(f"| Each frame alone | {scores([model.segment(frame).mask for _, frame in open_video(clip)], boxes)} |")
    print(f"| As a video | {scores([frame.mask for frame in frames], boxes)} |\n")
    for finding in video.findings:
        left, top, right, bottom = finding.box
        corners = [box["bbox"] for box in boxes[finding.best_frame]]
        is_true = any(box[0] < right and left < box[2] and box[1] < bottom and top < box[3] for box in corners)
        print(f"{'True' if is_true else 'False'}: {finding}")

    print("\n| Pictures | Clear | Blurred | Dark | Outside the body |\n|---|---|---|---|---|")
    for folder in STILLS:
        print(f"| {folder} | {views(model, stills(folder, 40))} |")
    sharp = (picture for folder in STILLS for picture in stills(folder, 8))
    blurred = (picture.filter(ImageFilter.GaussianBlur(0.01 * min(picture.size))) for picture in sharp)
    print(f"| Some of each, blurred with a sigma of 1% of their side | {views(model, blurred)} |")
    scenes = (Image.fromarray(getattr(skimage.data, name)()) for name in SCENES)
    print(f"| Everyday photographs from scikit-image | {views(model, scenes)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
