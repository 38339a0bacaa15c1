"""Which patients train, validate and test."""

import hashlib
from collections.abc import Iterator
from typing import Any

from common.arguments import as_count, as_path, as_sites
from common.data.cases import Case, site_names, test_cases
from common.data.survey import Survey
from common.errors import DgsegError

# A site smaller than this needs every patient for training.
_FEWEST_PATIENTS_TO_SPARE_ONE = 4
FOLDS = 3


class Split:
    """Whole sites held out, and the source sites divided by patient. Official splits are kept.

    Args:
        within_site: use this site alone, as the papers' intra-domain reference does.
        fold: which third of that site's patients is tested.
        fewest_validation: if the fraction gives fewer validation patients than this in all, more are taken, while
            enough are left to train on.

    Attributes:
        train: the cases that the network learns from.
        validation: source cases that choose the checkpoint.
        source_test: source cases that are only scored, at the end.
        unseen: the held-out sites' cases, which are only scored, at the end.
    """

    def __init__(
        self,
        survey: Survey,
        holdout: Any = None,
        validation_fraction: float = 0.1,
        test_fraction: float = 0.0,
        seed: int = 0,
        within_site: Any = None,
        fold: int = 0,
        fewest_validation: int = 0,
    ) -> None:
        fractions = (validation_fraction, test_fraction)
        if not all(isinstance(part, int | float) and part >= 0 for part in fractions) or sum(fractions) >= 1:
            raise DgsegError(
                f"validation_fraction and test_fraction are {fractions}. Each is 0 or more, and their sum under 1."
            )
        self.survey = survey
        self.seed = as_count(seed, "seed", least=0)
        cases = survey.usable_cases()
        self.held_out = as_sites(holdout, site_names(cases), "holdout")
        sources = [case for case in cases if case["site"] not in self.held_out]
        if within_site is not None:
            sources = self._one_fold(cases, within_site, fold)
        elif fold != 0:
            raise DgsegError(f"--fold {fold} has no effect without --within_site. Name the site, or leave out --fold.")
        self._refuse_shared_patients(cases, sources)

        self.source_sites = site_names(sources)
        roles = {case["patient"]: case["split"] for case in sources if case["split"] in ("val", "test")}
        for site in site_names(sources):
            patients = {case["patient"] for case in sources if case["site"] == site}
            self._set_aside(patients, "test", test_fraction, roles)
            self._set_aside(patients, "val", validation_fraction, roles)
        if validation_fraction:
            self._top_up_validation(sources, fewest_validation, roles)
        self.train, self.validation, self.source_test = (
            [case for case in sources if roles.get(case["patient"], "train") == role]
            for role in ("train", "val", "test")
        )
        self.unseen = [case for site in self.held_out for case in test_cases(cases, site)]
        if cases and not self.train:
            raise DgsegError(f"No case of {survey.folder} is left to train on. Hold out fewer sites.")
        if cases and not any(survey.findings[case["image"]].foreground_share for case in self.train):
            raise DgsegError(f"Every training label in {survey.folder} is empty, so there is nothing to learn.")

    def require_data(self) -> None:
        as_path(self.survey.dataset_dir, "dataset_dir")

    def roles(self) -> Iterator[tuple[str, Case]]:
        for role in ("train", "validation", "source_test", "unseen"):
            for case in getattr(self, role):
                yield role, case

    def _shuffled(self, patients: set[str]) -> list[str]:
        return sorted(patients, key=lambda name: hashlib.sha256(f"{self.seed}/{name}".encode()).digest())

    def _one_fold(self, cases: list[Case], within_site: Any, fold: int) -> list[Case]:
        """The site's cases, with one fold of its patients as the test split in place of any official one."""
        sites = as_sites(within_site, site_names(cases), "within_site")
        if len(sites) != 1 or self.held_out or as_count(fold, "fold", least=0) >= FOLDS:
            raise DgsegError(f"--within_site takes one site, a --fold from 0 to {FOLDS - 1}, and no --holdout.")
        inside = [case for case in cases if case["site"] in sites]
        patients = self._shuffled({case["patient"] for case in inside})
        if len(patients) < FOLDS:
            raise DgsegError(f"{sites[0]} has {len(patients)} patients, too few for {FOLDS} folds.")
        tested = set(patients[int(fold) :: FOLDS])
        return [case | {"split": "test" if case["patient"] in tested else "train"} for case in inside]

    def _set_aside(self, patients: set[str], role: str, fraction: float, roles: dict[str, str]) -> None:
        if not fraction or any(roles.get(patient) == role for patient in patients):
            return
        free = self._shuffled(patients - roles.keys())
        if len(free) >= _FEWEST_PATIENTS_TO_SPARE_ONE:
            count = min(max(round(fraction * len(patients)), 1), len(free) - 1)
            roles.update(dict.fromkeys(free[:count], role))

    def _top_up_validation(self, sources: list[Case], fewest: int, roles: dict[str, str]) -> None:
        """Take patients from whichever site has the most left, and never a site's last."""
        while list(roles.values()).count("val") < fewest:
            free = [
                {case["patient"] for case in sources if case["site"] == site} - roles.keys()
                for site in self.source_sites
            ]
            largest = max(free, key=len, default=set())
            if len(largest) < 2 or len(set().union(*free)) <= _FEWEST_PATIENTS_TO_SPARE_ONE:
                return
            roles[self._shuffled(largest)[0]] = "val"

    def _refuse_shared_patients(self, cases: list[Case], sources: list[Case]) -> None:
        source_site = {case["patient"]: case["site"] for case in sources}
        for case in cases:
            if case["site"] in self.held_out and case["patient"] in source_site:
                raise DgsegError(
                    f"Patient {case['patient']!r} is in both the held-out site {case['site']} and the source site "
                    f"{source_site[case['patient']]}, so the held-out site would not be unseen. Remove the "
                    "patient from one of them. If these are two people, give them different ids in patients.csv."
                )
