"""Decode images and videos to upright sRGB pixels."""

from facewitness.media.directories import DirectorySearch, is_media_file, media_in, search_directory
from facewitness.media.files import IMAGE_SUFFIXES, MAX_SECONDS, VIDEO_SUFFIXES
from facewitness.media.image import MAX_BYTES, convert_to_rgb_image, downscale_image, read_image
from facewitness.media.sources import Source, get_source_path, iter_images, open_media, open_video
from facewitness.media.types import Frame, MediaInfo, RgbImage, StillImage, Video

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_BYTES",
    "MAX_SECONDS",
    "VIDEO_SUFFIXES",
    "DirectorySearch",
    "Frame",
    "MediaInfo",
    "RgbImage",
    "Source",
    "StillImage",
    "Video",
    "convert_to_rgb_image",
    "downscale_image",
    "get_source_path",
    "is_media_file",
    "iter_images",
    "media_in",
    "open_media",
    "open_video",
    "read_image",
    "search_directory",
]
