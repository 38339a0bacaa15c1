"""``dgseg check``: a data set's problems, a table of its sites, and a contact sheet of each."""

from pathlib import Path

from common.data import Survey
from common.data.overview import format_sites, write_overview
from common.store.configs import open_config


def check(bundle: Path, data: Path, output: Path) -> int:
    survey = Survey(data, open_config(bundle, "train.json").get_parsed_content("task"))
    for level, messages in (("warning", survey.warnings), ("error", survey.errors)):
        for message in messages:
            print(f"{level}: {message}")
    print(format_sites(survey))
    write_overview(survey, output)
    print(f"{len(survey.errors)} errors, {len(survey.warnings)} warnings. Tables and contact sheets are in {output}.")
    return 1 if survey.errors else 0
