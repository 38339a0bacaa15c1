"""The Deploy application's status, for the program that started it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from common.deploy.job import Job

SEGMENTED, FAILED, UNSUITABLE = "segmented", "failed", "no_suitable_series"
EXIT_STATUSES = {SEGMENTED: 0, FAILED: 1, UNSUITABLE: 3}


def status_of(job: Job) -> dict[str, Any]:
    """A failure of one input outweighs another's lack of a suitable series. Like the log, it names no patient."""
    inputs = [
        {
            "input": job.without_folders(path),
            "status": job.outcomes[path].status,
            "reason": job.outcomes[path].logged_reason,
            "files": [file.name for file in job.outcomes[path].files],
        }
        for path in job.inputs
    ]
    missing = [entry["status"] for entry in inputs if entry["status"] in (FAILED, UNSUITABLE)]
    if not missing:
        return {"status": SEGMENTED, "reason": "", "inputs": inputs}
    status = FAILED if FAILED in missing else UNSUITABLE
    return {"status": status, "reason": f"{len(missing)} of {len(inputs)} inputs were not segmented.", "inputs": inputs}


def failure(reason: str) -> dict[str, Any]:
    """The status of a run that did not get to its inputs."""
    return {"status": FAILED, "reason": reason, "inputs": []}
