"""Labels whose segments have names: DICOM SEG, RTSTRUCT and 3D Slicer's. Imported only when one may be met."""
