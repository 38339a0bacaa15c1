"""Finding a data set's sites, cases and patients on disk."""

from collections import defaultdict
from pathlib import Path
from typing import TypedDict

from common import io
from common.errors import DgsegError
from common.io.files import IMAGE_SUFFIXES, claims_dicom, entries, has_suffix

OFFICIAL_SPLITS = ("", "train", "val", "test")
_OUR_TABLES = ("split.csv", "summary.csv", "results.csv", "problems.csv")
_LAYOUT = "Expected SITE/images/CASE.ext and SITE/labels/CASE.ext, or images/ and labels/ for one site."


class Case(TypedDict):
    """One entry of a MONAI data list. ``split`` is the official split, or empty."""

    image: str
    label: str
    site: str
    case: str
    patient: str
    split: str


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
    for site, folder in _site_folders(dataset_dir, problems).items():
        images, labels = (_by_name(folder / part, problems) for part in ("images", "labels"))
        for files, others, wanted in ((images, labels, "label"), (labels, images, "image")):
            problems += [
                f"{path} has no {wanted} of the same name in {folder / f'{wanted}s'}. Add it or remove this."
                for name, path in files.items()
                if name not in others
            ]
        if not images and not labels:
            problems.append(f"{folder} holds no cases. {_LAYOUT}")
        cases += [
            Case(image=str(path), label=str(labels[name]), site=site, case=name, patient=f"{site}/{name}", split="")
            for name, path in images.items()
            if name in labels
        ]
    if not cases and not problems:
        raise DgsegError(f"The data folder {dataset_dir} holds no cases. {_LAYOUT}")
    try:
        _assign_patients(cases, *_patient_table(dataset_dir), problems)
    except DgsegError as error:
        problems.append(str(error))
    return cases, problems


def site_names(cases: list[Case]) -> list[str]:
    return sorted({case["site"] for case in cases})


def test_cases(cases: list[Case], site: str) -> list[Case]:
    of_site = [case for case in cases if case["site"] == site]
    return [case for case in of_site if case["split"] == "test"] or of_site


def _site_folders(dataset_dir: Path, problems: list[str]) -> dict[str, Path]:
    folders = [path for path in entries(dataset_dir) if path.is_dir()]
    sites = {path.name: path for path in folders if {"images", "labels"} & {entry.name for entry in entries(path)}}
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
        _holds_images(entry) if entry.is_dir() else has_suffix(entry, IMAGE_SUFFIXES) or claims_dicom(entry)
        for entry in inside
    )


def _by_name(folder: Path, problems: list[str]) -> dict[str, Path]:
    found = defaultdict(list)
    for path in io.list_cases(folder) if folder.is_dir() else []:
        found[io.case_name(path)].append(path)
    problems += [
        f"{' and '.join(map(str, paths))} are the same case, {name!r}. Keep one."
        for name, paths in found.items()
        if len(paths) > 1
    ]
    return {name: paths[0] for name, paths in sorted(found.items())}


def _as_spreadsheet_saves(name: str) -> str:
    return str(int(name)) if name.isdecimal() else name


def _patient_table(dataset_dir: Path) -> tuple[Path, list[dict[str, str]]]:
    """The table's path and rows. One site's folder, given alone, keeps its rows of its data set's table."""
    table, folder = dataset_dir / "patients.csv", dataset_dir.resolve()
    is_one_site = (dataset_dir / "images").is_dir()
    if is_one_site and not table.is_file():
        table = folder.with_name("patients.csv")
    rows = io.read_table(table, ("site", "case", "patient")) if table.is_file() else []
    if is_one_site and table.parent != dataset_dir:
        return table, [row for row in rows if row["site"] in (folder.name, _as_spreadsheet_saves(folder.name))]
    if is_one_site and len({row["site"] for row in rows}) == 1:
        return table, [row | {"site": folder.name} for row in rows]
    return table, rows


def _assign_patients(cases: list[Case], table: Path, rows: list[dict[str, str]], problems: list[str]) -> None:
    by_key = {(case["site"], case["case"]): case for case in cases}
    # A spreadsheet saves the name 001 as 1.
    by_number = defaultdict(list)
    for site, name in by_key:
        by_number[_as_spreadsheet_saves(site), _as_spreadsheet_saves(name)].append((site, name))
    listed: dict[tuple[str, str], tuple[str, str]] = {}
    for row in rows:
        key = row["site"], row["case"]
        if key not in by_key:
            candidates = by_number.get(key, [])
            key = candidates[0] if len(candidates) == 1 else (row["site"], io.case_name(row["case"]))
        entry = row["patient"], row.get("split", "").lower().replace("validation", "val")
        where = f"{table} lists case {row['case']!r} of site {row['site']!r}"
        if key not in by_key:
            problems.append(f"{where}, which names no single case of the data set. Correct or remove the row.")
        elif entry[1] not in OFFICIAL_SPLITS:
            problems.append(f"{where} with the split {row['split']!r}. Use train, val, test or nothing.")
        elif listed.setdefault(key, entry) != entry:
            problems.append(f"{where} twice, with different entries. Keep one.")
    for key, (patient, split) in listed.items():
        by_key[key]["patient"] = patient or by_key[key]["patient"]
        by_key[key]["split"] = split
