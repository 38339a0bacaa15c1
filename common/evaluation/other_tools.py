"""Masks from another tool, scored as a benchmark's own runs are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from common import io
from common.data import Survey
from common.data.cases import Case
from common.data.survey import READERS
from common.engines.prediction.scoring import LabelledScan
from common.errors import DgsegError
from common.evaluation.mask_files import CaseKey, MaskFile, find_masks, seed_folders
from common.evaluation.names import check_own_name
from common.io.labels import has_named_segments

_PROBLEMS_SHOWN = 10


class Tool:
    """One row of masks. Each folder is a seed, or holds a ``seed-N`` folder for each.

    Args:
        cases: those that the benchmark scores. Each must have one mask in every seed.
    """

    def __init__(self, name: str, folders: Sequence[Path], survey: Survey, cases: Mapping[CaseKey, Case]) -> None:
        check_own_name(name)
        self.name = name
        self.folders = folders
        self.task = survey.task
        self.cases = cases
        self.seeds = [seed for folder in folders for seed in self._find(folder.expanduser().absolute(), survey)]
        files = [mask.path.resolve() for seed in self.seeds for mask in seed.values()]
        if len(set(files)) < len(files):
            raise DgsegError(f"--masks gives {name} the same files twice. Give each seed's folder once.")

    def score(self, *, one_way_asd: bool, gland_slices: bool) -> list[dict[str, Any]]:
        """Rows as in a run's ``cases.csv``, or one error that lists the masks which cannot be read."""
        problems: list[str] = []

        def score_case(key: CaseKey) -> list[dict[str, Any]]:
            labelled, rows = LabelledScan(self.task, self.cases[key]), []
            for seed, masks in enumerate(self.seeds):
                try:
                    mask = self._read(masks[key], labelled.scan)
                except DgsegError as error:
                    problems.append(str(error))
                    continue
                shared = {"method": self.name, "seed": seed, "one_way_asd": one_way_asd}
                rows += [
                    row | shared for row in labelled.score(mask, one_way_asd=one_way_asd, gland_slices=gland_slices)
                ]
            return rows

        with ThreadPoolExecutor(READERS) as pool:
            scored = pool.map(score_case, self.cases)
            progress = tqdm(scored, f"Scoring {self.name}", len(self.cases), unit="case", leave=False, disable=None)
            rows = [row for of_case in progress for row in of_case]
        self._refuse(sorted(set(problems)))
        return rows

    def preview(self, key: CaseKey) -> Image.Image:
        """The first seed's outlines on a case."""
        labelled = LabelledScan(self.task, self.cases[key])
        return labelled.preview(self._read(self.seeds[0][key], labelled.scan))

    def _read(self, mask: MaskFile, scan: io.Scan) -> io.Mask:
        if has_named_segments(mask.path):
            return self.task.read_label(mask.path, scan)
        if mask.is_ours and scan.affine is None:
            scan = replace(scan, header=None)  # The picture's EXIF orientation leaves no doubt about our own mask.
        return io.read_label(mask.path, scan, mask.values)

    def _find(self, folder: Path, survey: Survey) -> list[dict[CaseKey, MaskFile]]:
        if not folder.is_dir():
            raise DgsegError(f"--masks {self.name} names {folder}, which is not a folder.")
        seeds: dict[int, dict[CaseKey, list[MaskFile]]] = defaultdict(lambda: defaultdict(list))
        for mask in find_masks(folder, survey):
            for key in mask.cases:
                seeds[mask.seed][key].append(mask)
        if not seeds:
            site, name = next(iter(self.cases))
            raise DgsegError(
                f"{folder} holds no mask that is named after a case, as {name}.ext or {site}/{name}.ext would be. "
                "A run of dgseg keeps its masks only with --keep_masks."
            )
        numbered = seed_folders(folder)
        if numbered and -1 in seeds:
            raise DgsegError(f"{folder} holds masks both inside its seed folders and outside them. Keep one kind.")
        problems = []
        for seed in sorted(numbered | seeds.keys()):
            where = f"{folder}, in seed {seed}," if seed >= 0 else str(folder)
            for site, name in self.cases:
                masks = seeds[seed][site, name]
                if not masks:
                    problems.append(f"{where} has no mask of {site}/{name}. Add one, empty if nothing was found.")
                elif len(masks) > 1:
                    problems.append(f"{masks[0].path} and {masks[1].path} are both masks of {site}/{name}. Keep one.")
                elif len(masks[0].cases) > 1:
                    either = " or ".join("/".join(key) for key in masks[0].cases)
                    problems.append(f"{masks[0].path} could be {either}. Put each site's masks in a SITE/ folder.")
        self._refuse(list(dict.fromkeys(problems)))
        return [{key: seeds[seed][key][0] for key in self.cases} for seed in sorted(seeds)]

    def _refuse(self, problems: Sequence[str]) -> None:
        if problems:
            lines = [f"- {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
            if len(problems) > _PROBLEMS_SHOWN:
                lines.append(f"... and {len(problems) - _PROBLEMS_SHOWN} more.")
            raise DgsegError(f"Nothing was trained. The masks of {self.name} cannot be used:\n" + "\n".join(lines))
