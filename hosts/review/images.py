"""Images of a change, as data URLs for <img> elements, in which an SVG's scripts do not run."""

import base64
from pathlib import PurePosixPath

from sealrun.adapters.diffs.review import FileReview
from sealrun.contracts.change import FileChange
from sealrun.hosts.changes import Change

MAX_IMAGE_BYTES = 10 * 2**20
_MEDIA_SUBTYPES = {".jpg": "jpeg", ".svg": "svg+xml", ".ico": "x-icon"}
_MEDIA_SUBTYPES |= {f".{name}": name for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")}


def load_images(change: Change, file: FileChange, review: FileReview) -> list[tuple[str, str, int]]:
    """Return (label, data URL, size in bytes) for each side of `file` that is an image."""
    subtype = _MEDIA_SUBTYPES.get(PurePosixPath(file.path).suffix.lower())
    if not subtype or review.content in ("link", "unchanged"):
        return []
    sides = (("Before", file.before, review.before_size), ("After", file.after, review.after_size))
    return [
        (label, f"data:image/{subtype};base64,{base64.b64encode(change.read(digest)).decode()}", size)
        for label, digest, size in sides
        if digest and size and size <= MAX_IMAGE_BYTES
    ]
