"""DICOM in and DICOM SEG out. Imported only when a DICOM file is met."""
