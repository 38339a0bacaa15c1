"""``dgseg serve``: segmenting studies as they arrive in Orthanc."""
