"""Video, read and written one frame at a time. PyAV loads when such a file is met."""

from common.io.video.opening import is_video, open_video
from common.io.video.stream import Video

__all__ = ["Video", "is_video", "open_video"]
