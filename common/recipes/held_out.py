"""Keeping what a run holds out from shaping its plan, though `dgseg new` could not know what that would be."""

import logging
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from common.data import Split
from common.errors import DgsegError
from common.recipes import template
from common.recipes.planning.fingerprint import case_key
from common.recipes.planning.plan import Plan
from common.store.configs import canonical

logger = logging.getLogger(__name__)

_ABSENT = "absent"


def plan_without_held_out(config: ConfigParser, split: Split) -> None:
    """Make the plan again without the cases that this run tests. What the user has set or edited stays."""
    plan = Plan.load(Path(config.get_parsed_content("bundle_root")))
    unseen = [case for case in split.survey.cases if case["site"] in split.held_out]
    tested = set(map(case_key, unseen + split.source_test))
    if plan is None or tested.isdisjoint(plan.cases):
        return
    if tested.issuperset(plan.cases):
        raise DgsegError(
            "This run holds out every case that the bundle was planned from. Run dgseg new again on data that include "
            "a source site."
        )
    (first, first_reasons), (second, reasons) = plan.recipe(), plan.recipe(without=tested)
    for reason in reasons:
        if reason not in first_reasons:
            logger.info(f"Planned without the held-out cases: {reason}")
    # Setting the config forgets all that was built, and the survey has read every case.
    built = {name: config.get_parsed_content(name) for name in ("invocation", "survey", "split")}
    config.set(_merged(config.get(), *(template.configs(recipe)["train.json"] for recipe in (first, second))))
    config.parse()
    config.ref_resolver.resolved_content.update(built)


def _merged(current: Any, old: Any, new: Any) -> Any:
    """``new`` wherever ``current`` still is ``old``."""
    if canonical(current) == canonical(old):
        return new
    nodes = (current, old, new)
    if all(isinstance(node, list) for node in nodes) and len(old) == len(new) <= len(current):
        return [*map(_merged, current, old, new), *current[len(old) :]]
    if not all(isinstance(node, dict) for node in nodes) or len({node.get("_target_") for node in nodes}) > 1:
        return current
    merged = {key: _merged(*(node.get(key, _ABSENT) for node in nodes)) for key in current | new}
    return {key: value for key, value in merged.items() if value is not _ABSENT}
