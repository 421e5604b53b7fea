"""Write a file so that a failure leaves the old one as it was."""

import contextlib
import os
import stat

from graphdiff.errors import GraphdiffError


def write_atomically(path: str, text: str) -> None:
    data, target = text.encode(errors="replace"), os.path.realpath(path)
    partial = os.path.join(os.path.dirname(target), f".graphdiff-{os.urandom(6).hex()}.tmp")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
            with open(path, "wb") as stream:
                stream.write(data)
            return
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(partial, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(partial, target)
    except OSError as error:
        raise GraphdiffError(f"cannot be written: {error.strerror}", path) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
