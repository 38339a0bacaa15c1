"""The peer: a bundle's own network and inferer, in float32, between stock MONAI's transforms.

A folder of DICOM gives a SEG, which highdicom writes.

python benchmarks/stock_predict.py BUNDLE FOLDER OUT
"""

import sys
from pathlib import Path

import numpy as np
import torch
from monai import transforms

from common import load_bundle
from common.entry_points import keep_freed_memory
from common.store.configs import open_config


def preprocessing(kind: str, resampling: object) -> transforms.Compose:
    if kind == "picture":
        steps = [transforms.Resized("image", resampling.size), transforms.ScaleIntensityd("image")]
    else:
        spacing = [-1 if isinstance(size, list) else size for size in resampling.spacing]
        scale = transforms.ScaleIntensityRanged("image", -1250, 250, -1.5, 1.5, clip=True)
        steps = [
            transforms.Orientationd("image", "SPL"),
            transforms.Spacingd("image", spacing),
            scale if kind == "ct" else transforms.NormalizeIntensityd("image"),
        ]
    return transforms.Compose([transforms.LoadImaged("image", ensure_channel_first=True), *steps])


def write_seg(mask: np.ndarray, folder: Path, path: Path) -> None:
    import highdicom
    from pydicom.sr.codedict import codes

    slices = sorted(map(highdicom.imread, folder.iterdir()), key=lambda image: image.ImagePositionPatient[2])
    lesion = highdicom.seg.SegmentDescription(1, "lesion", codes.SCT.Lesion, codes.SCT.Lesion, "MANUAL")
    names = dict.fromkeys(["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "-")
    uids = {"series_instance_uid": highdicom.UID(), "sop_instance_uid": highdicom.UID()}
    seg = highdicom.seg.Segmentation(
        slices, mask.T, "BINARY", [lesion], series_number=99, instance_number=1, **uids, **names
    )
    seg.save_as(path)


def main(bundle: str, folder: str, out: str) -> None:
    keep_freed_memory()
    model = load_bundle(bundle, precision="float32")
    resampling = open_config(bundle, "inference.json").get_parsed_content("preprocessing").transforms[1]
    before = preprocessing(model.task.kind, resampling)
    after = transforms.Compose(
        [transforms.Invertd("pred", before, "image", nearest_interp=False), transforms.AsDiscreted("pred", argmax=True)]
    )
    save_picture = transforms.SaveImaged("pred", output_dir=out, output_ext=".png", output_dtype="uint8")
    Path(out).mkdir(parents=True)
    for path in sorted(Path(folder).iterdir()):
        data = before({"image": path})
        with torch.no_grad():
            probabilities = model.inferer(data["image"].as_tensor()[None], model.network.eval())[0]
        data = after(data | {"pred": type(data["image"])(probabilities).copy_meta_from(data["image"])})
        if path.is_dir():
            write_seg(data["pred"][0].byte().numpy(), path, Path(out) / f"{path.name}.dcm")
        else:
            save_picture(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
