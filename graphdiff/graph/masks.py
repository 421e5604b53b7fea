"""What counts as masked, and which positions an attention mask leaves visible. Snapshots and ONNX files share this."""

from typing import Any

from msgspec import Struct

MASKED_BELOW = -5_000  # masks use -1e4 or less, and no real attention score is this low
ENDLESS = 1e30  # a value beyond it, such as a dtype's lowest float, only stands for infinity
MASKED_IN_SKETCHES = -9_000  # part of the stored format: another limit would give a model other sketches


class AttentionWindow(Struct, frozen=True, array_like=True):
    """How many positions back and ahead a query may see; None is all."""

    back: int | None = None
    ahead: int | None = None
    is_padded: bool = False  # some keys are hidden from all queries
    is_irregular: bool = False


def attention_window(visible: Any, offsets: Any) -> AttentionWindow:
    """Return the window of a mask. The arguments may be NumPy arrays or torch tensors.

    `visible` holds truth values by sample, query and key. `offsets` holds the key's position less the query's.
    """
    if visible.all():
        return AttentionWindow()
    rows, columns = visible.shape[1:]
    if rows == 1:
        return AttentionWindow(is_padded=True)
    seen = visible.any(0)
    if not seen.any():
        return AttentionWindow(is_irregular=True)
    low, high = int(offsets[seen].min()), int(offsets[seen].max())
    band = (offsets >= low) & (offsets <= high)
    if (visible == band).all():
        return AttentionWindow(None if low == 1 - rows else -low, None if high == columns - 1 else high)
    if (visible == (band & visible.any(1)[:, None])).all():
        possible = offsets[:, seen.any(0)]
        back, ahead = None if low == int(possible.min()) else -low, None if high == int(possible.max()) else high
        return AttentionWindow(back, ahead, is_padded=True)
    return AttentionWindow(None, 0 if high <= 0 else None, is_irregular=True)
