"""Cases, checks, splits and sampling. Importing this does not import torch."""

from common.data.cache import CaseCache
from common.data.cases import Case, find_cases
from common.data.nnunet import DatasetDescription, read_description
from common.data.sampling import PatchSampler
from common.data.split import Split
from common.data.statistics import ct_window, median_spacing
from common.data.survey import Survey
from common.data.task import Task

__all__ = [
    "Case",
    "CaseCache",
    "DatasetDescription",
    "PatchSampler",
    "Split",
    "Survey",
    "Task",
    "ct_window",
    "find_cases",
    "median_spacing",
    "read_description",
]
