"""The sentence for each caveat. `{0}`, `{1}` and `{2}` are what the note is about."""

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.results import run_sentence

_ONLY_PARAMETERS = "One side is a snapshot and the other a torchviz dump: only trainable parameters were compared"

SENTENCES = {
    Caveat.OTHER_PROGRAMS: "Different programs wrote these files, so their nodes may not be comparable.",
    Caveat.PARAMETERS_BY_NAME: f"{_ONLY_PARAMETERS}, by name and shape.",
    Caveat.PARAMETERS_BY_SHAPE: f"{_ONLY_PARAMETERS}, by shape, since the dump has no names.",
    Caveat.NO_NAMES: "The {0} dump has no parameter names, so names were not compared. Give make_dot the parameters.",
    Caveat.NO_SETTINGS: "The {0} dump shows no op settings, so they were not compared. Make it with show_attrs=True.",
    Caveat.NO_OUTPUT_SHAPES: "The {0} dump shows no output shapes, so they were not compared.",
    Caveat.NO_OPERAND_ORDER: "The {0} dump is not in torchviz's statement order, so operand order was not compared.",
    Caveat.NO_OPERATIONS: "The {0} dump has no operations; it was probably made under no_grad or after detach().",
    Caveat.DROPOUT_AS_MULTIPLICATION: (
        "A one-input multiplication was taken for the other dump's fused dropout; on CPU they look the same."
    ),
    Caveat.CELU_AS_ELU: "Old PyTorch spells celu as elu, so the two were not told apart.",
    Caveat.HIDDEN_OUTPUT: "show_saved hides an output that is also a saved tensor, so one was not compared.",
    Caveat.LAYOUT_DIFFERS: "Layout-only ops (view, clone, expand...) differ in {places}; see `diff --strict`.",
    Caveat.SPELLING_DIFFERS: "The two files spell {ops} differently; see `diff --strict`.",
    Caveat.SETTINGS_CUT: "Settings of {ops} are cut short (max_attr_chars) and were compared in part.",
    Caveat.SIZES_DIFFER: "The tensors at {ops} have other sizes or strides; was the input another?",
    Caveat.VARIES: "The graph of {0} can vary from run to run; make it opaque to compare only parameters.",
    Caveat.ROUTING: "Tokens were routed to other experts, which is no change; see `diff --strict`.",
    Caveat.SHARES_LITTLE: "These graphs share little; they may be different models.",
    Caveat.SEARCH_CUT: "The search was cut short. The changes are correct, but a shorter list may exist.",
    Caveat.OTHER_OPSET: "The opset is {1}, and was {0}, which is no change; see `diff --strict`.",
    Caveat.OTHER_PLUMBING: (
        "Constants or shape arithmetic are spelled otherwise, which is no change; see `diff --strict`."
    ),
    Caveat.SAMPLE_SIZES: "Shapes and costs are for {0}.",
    Caveat.WEIGHTS_DIFFER: "The weights of {all} have other values. They were taken for trained, which is no change.",
    Caveat.VALUES_DIFFER: (
        "The values of {all} differ. The files do not say whether they are trained or constant, so this was not "
        "counted as a change."
    ),
    Caveat.SAMPLES_AGREE: (
        "The large constants of {all} differ. A sample of their values agrees but for rounding, so this was not "
        "counted as a change."
    ),
    Caveat.SCALES_DIFFER: (
        "The quantisation scales at {all} differ. They may follow from other weights, so this was not counted as a "
        "change."
    ),
    Caveat.VALUES_OUTSIDE: "The values of {all} are in external data that is not at hand. They may be constants.",
    Caveat.FACTORS_FOLDED: (
        "An optimiser folded factors into the layers before them, which is no change; see `diff --strict`."
    ),
    Caveat.ONLY_DATA_PATH: (
        "Reshapes, masks, tables and biases are spelled otherwise and were not compared; see `diff --run`."
    ),
    Caveat.ONLY_DRAWN: "Only what is drawn was compared, and not hidden settings or the inside of a closed box.",
    Caveat.TIED_KEYS_ABSENT: "The checkpoint leaves out {all}, which the model ties to a key that it has.",
    Caveat.BESIDE_THE_STATE_DICT: "Only the state dict was compared, and not the tensors in {all}.",
    Caveat.PLACE_IS_A_TIE: "A block was added to or removed from a run of like blocks. Its place in the run is a tie.",
}
NO_CHANGE = (
    Caveat.LAYOUT_DIFFERS,
    Caveat.SPELLING_DIFFERS,
    Caveat.ROUTING,
    Caveat.OTHER_OPSET,
    Caveat.OTHER_PLUMBING,
    Caveat.FACTORS_FOLDED,
)
SEVERAL_ARE_NO_CHANGE = "Some things are only spelled otherwise, which is no change. `diff --strict` counts them."


def note_text(note: Note) -> str:
    counted = {
        "ops": plural(note.number, "op"),
        "places": plural(note.number, "place"),
        "modules": plural(note.number, "module"),
    }
    counted["all"] = listing("the model" if name == "." else name for name in note.about)
    if isinstance(note.caveat, Caveat):
        return SENTENCES[note.caveat].format(*note.about, **counted)
    return run_sentence(note.caveat, note.about, **counted)
