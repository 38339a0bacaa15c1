"""Finding a data set's sites, cases and patients on disk."""

import logging
import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from common import io
from common.data import nnunet, studies
from common.data.patients import Case, assign_patients
from common.errors import DgsegError
from common.io.channels import channel_files, first_channel
from common.io.files import entries, is_folder
from common.io.find import may_be_image

logger = logging.getLogger(__name__)

_OUR_TABLES = ("split.csv", "summary.csv", "results.csv", "problems.csv")
_LAYOUT = (
    "Expected SITE/images/CASE.ext and SITE/labels/CASE.ext, images/ and labels/ for one site, "
    "or nnU-Net's imagesTr/ and labelsTr/."
)


def refuse(problems: list[str], folder: Path, shown: int = 20) -> None:
    """Raise one error that lists ``problems``, if there are any."""
    if problems:
        lines = [f"- {problem}" for problem in problems[:shown]]
        if len(problems) > shown:
            lines.append(f"... and {len(problems) - shown} more. `dgseg check` lists them all.")
        raise DgsegError(f"The data set {folder} cannot be used as it is:\n" + "\n".join(lines))


def find_cases(dataset_dir: Path) -> tuple[list[Case], list[str]]:
    """The paired cases, sorted by site and name, and every problem that shows without opening an image."""
    if not dataset_dir.is_dir():
        raise DgsegError(f"The data folder {dataset_dir} does not exist.")
    cases: list[Case] = []
    problems: list[str] = []
    sites = _site_folders(dataset_dir, problems)
    for site, folder in sites.items():
        count = len(problems)
        found = (
            _nnunet_cases(site, folder, problems) if nnunet.is_nnunet(folder) else _paired(site, folder, "", problems)
        )
        if not found and len(problems) == count:
            problems.append(f"{folder} holds no cases. {_LAYOUT}")
        studies.join_patients(found)
        cases += found
    if not cases and not problems:
        raise DgsegError(f"The data folder {dataset_dir} holds no cases. {_LAYOUT}")
    assign_patients(cases, dataset_dir, sites, problems)
    return sorted(cases, key=lambda case: (case["site"], case["case"])), problems


def site_names(cases: list[Case]) -> list[str]:
    return sorted({case["site"] for case in cases})


def test_cases(cases: list[Case], site: str) -> list[Case]:
    of_site = [case for case in cases if case["site"] == site]
    return [case for case in of_site if case["split"] == "test"] or of_site


def _site_folders(dataset_dir: Path, problems: list[str]) -> dict[str, Path]:
    folders = [path for path in entries(dataset_dir) if path.is_dir()]
    sites = {
        path.name: path
        for path in folders
        if {"images", "labels"} & {entry.name for entry in entries(path)} or nnunet.is_nnunet(path)
    }
    if nnunet.is_nnunet(dataset_dir):
        return {dataset_dir.resolve().name: dataset_dir}
    if (dataset_dir / "images").is_dir():
        if sites:
            problems.append(f"{dataset_dir} has both its own images/ and the sites {', '.join(sites)}. {_LAYOUT}")
        return {dataset_dir.resolve().name: dataset_dir}
    # A site that is laid out wrongly must not drop out unnoticed.
    problems += [
        f"{path} holds images but is not a site, as it has no images/ folder. {_LAYOUT}"
        for path in folders
        if path.name not in sites and _holds_images(path)
    ]
    return sites


def _holds_images(folder: Path) -> bool:
    """Whether there are images at any depth, apart from those that we wrote."""
    inside = entries(folder)
    return not any(entry.name in _OUR_TABLES for entry in inside) and any(
        _holds_images(entry) if entry.is_dir() else may_be_image(entry) for entry in inside
    )


def _case(site: str, name: str, image: Path, label: Path, split: str) -> Case:
    return Case(image=str(image), label=str(label), site=site, case=name, patient=f"{site}/{name}", split=split)


def _paired(site: str, folder: Path, ending: str, problems: list[str]) -> list[Case]:
    """The cases of ``images`` and ``labels``, or of those names with nnU-Net's ``ending``."""
    images = _by_name(folder / f"images{ending}", problems)
    labels = _by_name(folder / f"labels{ending}", problems, images)
    for name in [name for name, path in images.items() if name not in labels and is_folder(path)]:
        study = images.pop(name)
        try:
            inside = studies.labelled_images(name, study)
        except DgsegError as error:
            problems.append(str(error))
            continue
        images |= inside or {name: study}
        labels |= dict.fromkeys(inside, study)
    for files, others, wanted in ((images, labels, "label"), (labels, images, "image")):
        problems += [
            f"{path} has no {wanted} of the same name in {folder / f'{wanted}s{ending}'}. Add it or remove this."
            for name, path in files.items()
            if name not in others
        ]
    split = "test" if ending == "Ts" else ""
    return [_case(site, name, path, labels[name], split) for name, path in images.items() if name in labels]


def _nnunet_cases(site: str, folder: Path, problems: list[str]) -> list[Case]:
    cases = [_listed_case(site, folder, listed, problems) for listed in nnunet.listed_cases(folder)]
    taken = {Path(case["image"]) for case in cases}
    if not any(case["split"] == "" for case in cases):
        cases += [case for case in _paired(site, folder, "Tr", problems) if Path(case["image"]) not in taken]
    elif left_out := [case for case in _paired(site, folder, "Tr", []) if Path(case["image"]) not in taken]:
        logger.warning(
            f"{folder / nnunet.DESCRIPTION} does not list {len(left_out)} of the labelled images in imagesTr, such "
            f"as {left_out[0]['case']}. They are not used."
        )
    if is_folder(folder / "labelsTs") and io.list_cases(folder / "labelsTs"):
        cases += [case for case in _paired(site, folder, "Ts", problems) if Path(case["image"]) not in taken]
    named: dict[str, Case] = {}
    for case in cases:
        if (first := named.setdefault(case["case"], case)) is not case:
            problems.append(f"{first['image']} and {case['image']} are the same case, {case['case']!r}. Keep one.")
    return list(named.values())


def _listed_case(site: str, folder: Path, listed: nnunet.Listed, problems: list[str]) -> Case:
    first, *others = listed.images or [folder]
    if others and listed.images != list(channel_files(first, None).values()):
        problems.append(
            f"{folder / nnunet.DESCRIPTION} lists {first} with other channels, which must lie beside it in order. "
            "Name them CASE_0000, CASE_0001 and so on, or link them under those names."
        )
    return _case(site, listed.name or io.input_name(first, None), first, listed.label, listed.split)


def _label_name(path: Path, images: Container[str]) -> str:
    """CASE for CASE.seg.nrrd and the like. Slicer may keep the image's extension too: CASE.nii.gz.seg.nrrd."""
    name = io.case_name(path)
    return name if name in images else re.sub(r"(?i)(?<=.)(\.nii|\.nii\.gz|\.png|\.jpg)?\.(seg|rtstruct)$", "", name)


def _by_name(folder: Path, problems: list[str], images: Container[str] = ()) -> dict[str, Path]:
    """One path a case. An image's channels, CASE_0000 and CASE_0001, go by the first."""
    found = defaultdict(list)
    for path in io.list_cases(folder) if folder.is_dir() else []:
        if folder.name.startswith("labels"):
            found[_label_name(path, images)].append(path)
        elif first_channel(path, None) == path:
            found[io.input_name(path, None)].append(path)
    problems += [
        f"{' and '.join(map(str, paths))} are the same case, {name!r}. Keep one."
        for name, paths in found.items()
        if len(paths) > 1
    ]
    return {name: paths[0] for name, paths in sorted(found.items())}
