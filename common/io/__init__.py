"""Files to pixels with geometry, and back. No torch here; DICOM and ITK load when such a file is met."""

from common.io.channels import input_name
from common.io.description import Description
from common.io.files import atomic_path, case_name, is_clutter
from common.io.find import find_inputs, input_files, kind_of_file, list_cases
from common.io.findings import Findings
from common.io.grid import pad_to_cover, regrid, same_grid
from common.io.labels import read_label
from common.io.notes import Doubt
from common.io.preview import render_preview, write_preview
from common.io.read import read_scan, scan_from_array
from common.io.scan import Mask, Scan
from common.io.series_rule import SeriesRule
from common.io.tables import read_table, write_table
from common.io.write import mask_suffix, write_mask

__all__ = [
    "Description",
    "Doubt",
    "Findings",
    "Mask",
    "Scan",
    "SeriesRule",
    "atomic_path",
    "case_name",
    "find_inputs",
    "input_files",
    "input_name",
    "is_clutter",
    "kind_of_file",
    "list_cases",
    "mask_suffix",
    "pad_to_cover",
    "read_label",
    "read_scan",
    "read_table",
    "regrid",
    "render_preview",
    "same_grid",
    "scan_from_array",
    "write_mask",
    "write_preview",
    "write_table",
]
