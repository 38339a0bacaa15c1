"""DICOM in and DICOM SEG and SR out. Imported only when a DICOM file is met."""
