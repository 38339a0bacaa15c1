"""Times dgseg beside its peers on the CPU, and prints a Markdown table.

    DGSEG_DATA=DATA python benchmarks/speed.py [paper] [prostate] [frames] [video] [ct] [surfaces] [serve]
        [overheads] [growth]

`make speed DATA=DATA` installs nnU-Net and the Deploy application, and runs every part with and without AVX-512.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch
from beside_monai import ct, frames, overheads, surfaces
from beside_nnunet import paper, prostate
from growth import growth
from service import serve
from timing import DATA, DATA_SETS
from video_speed import video

from common.engines import Hardware
from common.entry_points import keep_freed_memory

PARTS = {part.__name__: part for part in (paper, prostate, frames, video, ct, surfaces, serve, overheads, growth)}


def main(names: list[str]) -> None:
    if not (DATA / "prostate").is_dir():
        sys.exit(f"Set DGSEG_DATA to a folder that holds the data sets {', '.join(DATA_SETS.values())}.")
    if not PARTS.keys() >= set(names):
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    keep_freed_memory()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {Hardware()}\n")
    print("| Work | dgseg | Peer | Peer's | Ratio |\n|---|---|---|---|---|")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for row in PARTS[name](Path(folder)):
                print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
