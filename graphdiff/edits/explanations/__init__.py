"""Replace edits that have one explanation by one edit that gives it.

Recognisers see one region at a time, so they cannot do this. Each step takes frozen edits and returns new ones, and the
more specific explanation gets the first turn.
"""

from graphdiff.edits.explanations import by_module, by_setting, layout, norm_placement, rewrites

EXPLANATIONS = (
    norm_placement.explain,  # a reordering becomes "post-norm → pre-norm"
    layout.explain_transposition,  # the ops that read a weight in another way join "weight is stored transposed"
    by_setting.explain,  # the reshapes, tables and masks of many modules become "window_size 7 → 8"
    rewrites.explain,  # edits that the probe saw keep the results become one rewrite
    layout.explain_layout_ops,  # in a port, the reshapes and slices that came and went become one edit
    by_module.explain,  # what is left in one module is told by its changed switch, or as "Block rewritten"
)
