"""``dgseg new``: from a data set to a bundle that is ready to train."""

import shlex
from pathlib import Path

from common.arguments import as_sites
from common.data import Task, find_cases
from common.data.cases import refuse, site_names
from common.errors import DgsegError
from common.io.files import new_folder
from common.recipes.files import write_configs
from common.recipes.planning.fingerprint import fingerprints
from common.recipes.planning.plan import Plan
from common.recipes.planning.subject import find_subject, safe_name


def new_bundle(
    data: Path, folder: Path, *, kind: str | None = None, classes: str | None = None, holdout: str | None = None
) -> str:
    """Write a bundle for ``data`` into the new or empty ``folder``, and return what was chosen and why.

    Args:
        holdout: sites, apart by commas, that are not looked at. An official test split never is.

    Example:
        ``new_bundle(Path("Dataset005_Prostate"), Path("zones"), classes="pz=1,tz=2")``
    """
    with new_folder(folder) as draft:
        cases, problems = find_cases(data)
        refuse(problems, data)
        held_out = as_sites(holdout, site_names(cases), "holdout")
        cases = [case for case in cases if case["site"] not in held_out and case["split"] != "test"]
        if not cases:
            raise DgsegError(f"No case of {data} is left to plan from. Hold out fewer sites.")
        subject = find_subject(data, cases, kind=kind, classes=classes)
        name = safe_name(folder.resolve().name) or "bundle"
        plan = Plan(name, subject.task, fingerprints(cases, Task(**subject.task), data))
        recipe, reasons = plan.recipe()
        choices = "\n".join(f"- {reason}" for reason in [*subject.reasons, *reasons])
        write_configs(recipe, draft)
        plan.save(draft)
        (draft / "docs").mkdir()
        card = f"# {name}\n\n{recipe.title}. For research only.\n\n`dgseg new` planned it from {len(cases)} cases:\n\n"
        (draft / "docs" / "README.md").write_text(f"{card}{choices}\n", encoding="utf-8")
    command = [
        "python",
        "-m",
        "monai.bundle",
        "run",
        "training",
        "--config_file",
        str(folder / "configs" / "train.json"),
    ]
    command += [
        "--dataset_dir",
        str(data),
        "--output_dir",
        "RUN",
        *(["--holdout", ",".join(held_out)] if held_out else []),
    ]
    return f"Wrote {folder}, planned from {len(cases)} cases.\n{choices}\nTrain it with:\n  {shlex.join(command)}"
