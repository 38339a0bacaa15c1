"""patients.csv: finding it under the names that it gets, and giving each case its patient, split and site."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from common import io
from common.data.nnunet import is_nnunet
from common.errors import DgsegError
from common.io.files import entries, has_suffix

OFFICIAL_SPLITS = ("", "train", "val", "test")
_TABLE = "patients.csv"
_ITS_NAMES = r"\s*patients?\s*(\.(csv|tsv|txt|xlsx))*\.(csv|tsv|txt)\s*|patients"
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

Row = dict[str, str]


class Case(TypedDict):
    """One entry of a MONAI data list. ``split`` is the official split, or empty."""

    image: str
    label: str
    site: str
    case: str
    patient: str
    split: str


def assign_patients(cases: list[Case], dataset_dir: Path, sites: dict[str, Path], problems: list[str]) -> None:
    """Fill in ``cases`` from the data set's table and from any in its ``sites``' folders."""
    try:
        rows = _rows_of_one_folder(dataset_dir, cases, problems) if dataset_dir in sites.values() else None
        _assign(cases, _rows_of_sites(dataset_dir, sites) if rows is None else rows, problems)
    except DgsegError as error:
        problems.append(str(error))


def _find_table(folder: Path, named: str = ".*patient") -> Path | None:
    """A folder's table, as a spreadsheet or a file manager may have named it. What only might be it is an error."""
    files = [file for file in entries(folder) if re.match(named, file.name.lower()) and not file.is_dir()]
    tables = [file for file in files if re.fullmatch(_ITS_NAMES, file.name, re.IGNORECASE)]
    if folder / _TABLE in tables:  # Beside it, patients.txt is probably a note.
        tables = [file for file in tables if has_suffix(file, (".csv",))]
    if len(tables) > 1:
        raise DgsegError(f"{' and '.join(map(str, tables))} may each be the table of patients. Keep one.")
    if tables:
        return tables[0]
    for file in files:
        if has_suffix(file, _SPREADSHEETS) or (has_suffix(file, (".csv", ".tsv", ".txt")) and _is_table(file)):
            raise DgsegError(
                f"{file} seems to be the table of patients, but is not read. Save it as {_TABLE} ('CSV UTF-8'), "
                "or move it out of the folder."
            )
    return None


def _is_table(file: Path) -> bool:
    try:
        io.read_table(file, ("case", "patient"))
    except DgsegError:
        return file.name.lower().startswith("patients")
    return True


def _read(table: Path | None, *columns: str) -> list[tuple[Path, Row]]:
    return [(table, row) for row in io.read_table(table, columns)] if table else []


def _rows_of_sites(dataset_dir: Path, sites: dict[str, Path]) -> list[tuple[Path, Row]]:
    rows = _read(_find_table(dataset_dir), "site", "case", "patient")
    for site, folder in sites.items():
        rows += [(table, row | {"site": site}) for table, row in _read(_find_table(folder), "case", "patient")]
    return rows


def _rows_of_one_folder(dataset_dir: Path, cases: list[Case], problems: list[str]) -> list[tuple[Path, Row]]:
    """One site's folder, given alone, keeps its rows of its data set's table. In nnU-Net's, a table names sites."""
    folder = dataset_dir.resolve()
    table = _find_table(dataset_dir)
    if table is None:
        beside = _find_table(folder.parent, r"patients?\.") if os.access(folder.parent, os.R_OK) else None
        names = (folder.name, _as_spreadsheet_saves(folder.name))
        return [(table, row) for table, row in _read(beside, "site", "case", "patient") if row["site"] in names]
    if is_nnunet(dataset_dir):
        return _with_sites_given(cases, table, problems)
    rows = _read(table, "case", "patient")
    if len({row.get("site") for _, row in rows}) == 1:
        return [(table, row | {"site": folder.name}) for _, row in rows]
    return rows


def _with_sites_given(cases: list[Case], table: Path, problems: list[str]) -> list[tuple[Path, Row]]:
    """Move each case of one folder to the site that its row names, and return the rows of labelled cases."""
    rows = io.read_table(table, ("case",))
    if rows and not {"site", "patient"} & rows[0].keys():
        raise DgsegError(f"{table} has neither of the columns site and patient. Add one beside the column case.")
    tests = table.with_name("imagesTs")
    unlabelled = _Names(io.input_name(path, None) for path in (io.list_cases(tests) if tests.is_dir() else []))
    by_name = {case["case"]: case for case in cases}
    labelled = _Names(by_name)
    sites: dict[str, str] = {}
    spellings: dict[str, str] = {}
    kept = []
    for row in rows:
        name, site = labelled.find(row["case"]), row.get("site", "")
        if name is None and unlabelled.find(row["case"]):
            continue
        if re.search(r"^\.|[/\\,]", site):
            raise DgsegError(f"{table} names the site {site!r}. Give it a name with no slash, comma or leading dot.")
        letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", site).casefold())
        # One hospital under two spellings would be held out and trained on at once.
        if site and spellings.setdefault(letters, site) != site:
            raise DgsegError(f"{table} has the sites {spellings[letters]!r} and {site!r}. Spell a site in one way.")
        if name and site:
            sites.setdefault(name, site)
        kept.append((table, row | {"site": site or (by_name[name]["site"] if name else "")}))
    for name, case in by_name.items():
        if name in sites:
            case["site"], case["patient"] = sites[name], f"{sites[name]}/{name}"
        elif sites:  # It might be of the site that is held out.
            problems.append(f"{table} gives no site for case {name!r}, as it does for others. Add its row.")
    return kept


def _as_spreadsheet_saves(name: str) -> str:
    return str(int(name)) if name.isdecimal() else name


class _Names:
    """Finds a name as a table may give it: 001 as 1, or a case as its file."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_number = defaultdict(list)
        for name in self._names:
            self._by_number[_as_spreadsheet_saves(name)].append(name)

    def find(self, written: str) -> str | None:
        numbered = self._by_number.get(written, [])
        stem = io.case_name(written) if written else ""
        guesses = [written, *(numbered if len(numbered) == 1 else []), stem, stem.removesuffix("_0000")]
        return next((guess for guess in guesses if guess in self._names), None)


def _assign(cases: list[Case], rows: list[tuple[Path, Row]], problems: list[str]) -> None:
    by_site: dict[str, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        by_site[case["site"]][case["case"]] = case
    sites, names = _Names(by_site), {site: _Names(found) for site, found in by_site.items()}
    listed: dict[tuple[str, str], tuple[str, str]] = {}
    for table, row in rows:
        site = sites.find(row["site"])
        name = names[site].find(row["case"]) if site else None
        patient, split = row.get("patient", ""), row.get("split", "").lower().replace("validation", "val")
        where = f"{table} lists case {row['case']!r} of site {row['site']!r}"
        if site is None or name is None:
            problems.append(f"{where}, which names no single case of the data set. Correct or remove the row.")
        elif split not in OFFICIAL_SPLITS:
            problems.append(f"{where} with the split {row['split']!r}. Use train, val, test or nothing.")
        elif split and by_site[site][name]["split"] not in ("", split):
            problems.append(f"{where} with the split {split!r}, against the data set's own. Leave the cell empty.")
        elif listed.setdefault((site, name), (patient, split)) != (patient, split):
            problems.append(f"{where} twice, with different entries. Keep one.")
    for (site, name), (patient, split) in listed.items():
        case = by_site[site][name]
        case["patient"], case["split"] = patient or case["patient"], split or case["split"]
