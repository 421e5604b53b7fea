"""Bytes as people save them, to text."""

import io
import math
import os
import re
import zlib

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER, read_stream

GZIP = b"\x1f\x8b"

# DOT is UTF-8 or Latin-1, and PowerShell saves it wider.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "latin_1"]
_PICTURES = {
    "PDF": rb"%PDF-",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "PostScript": rb"%!PS",
    "SVG": rb"(?s)(?:\xef\xbb\xbf)?\s*(?:<svg|<(?:\?xml|!DOCTYPE svg).*<svg)",
}
_CHECKPOINT = rb"(?s)PK\x03\x04|\x80[\x02-\x05]"  # a zip or a pickle that torch.save did not write


def decode(data: bytes, source: str) -> str:
    if data.startswith(GZIP):
        data = _gunzip(data, source)
    _refuse_other_kinds(data[:2048], source)
    text = as_text(data)
    if text is None or "\0" in text[:8192] or (b"\0" in data[:8192] and "{" not in text):
        cause = "is a binary file, or UTF-16 that is cut short; pass the text that make_dot(...).save() writes"
        raise GraphdiffError(cause, source)
    return text


def as_text(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # No text is too odd to be read: labels may hold anything.
    best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False).best()
    return None if best is None else str(best)


def _gunzip(data: bytes, source: str) -> bytes:
    import gzip

    try:
        return read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), source)
    except (OSError, EOFError, zlib.error):
        raise GraphdiffError("is a gzip file that is cut short or damaged", source) from None


def _refuse_other_kinds(head: bytes, source: str) -> None:
    if head.startswith(LFS_POINTER):
        raise GraphdiffError("is a Git LFS pointer, not the file itself; run `git lfs pull`", source)
    if head.lstrip().startswith(b"digraph"):
        return
    for kind, signature in _PICTURES.items():
        if re.match(signature, head):
            beside = os.path.splitext(source)[0]
            advice = f" ({beside})" if beside != source else ""
            cause = f"is a rendered {kind} picture; pass the DOT source that render() saves beside it{advice}"
            raise GraphdiffError(cause, source)
    if re.match(_CHECKPOINT, head):
        raise GraphdiffError(
            "is an archive or a pickle, but no checkpoint from torch.save; pass one, or the DOT file "
            "that make_dot(...).save() or `graphdiff snapshot` writes",
            source,
        )
