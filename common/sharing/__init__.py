"""A trained bundle packed for a colleague, a runtime or the MONAI Deploy packager."""
