"""What a node holds besides its settings. Fingerprints and comparisons with format 1 leave these out."""

from msgspec import Struct, field

from graphdiff.graph.file_details import FileDetails
from graphdiff.graph.masks import AttentionWindow
from graphdiff.graph.probe import Sketch

# The stored names of the details that are compared. A change to one has its name as the setting's key.
DTYPE, AUTOCAST_DTYPE, RETURNS = "dtype", "dtype under autocast", "returns"
VALUES, LISTS, TRAINABLE, CUT_FROM = "values", "lists", "trainable", "cut from"
CALL, OVERWRITTEN, NUMPY = "call", "overwritten", "numpy"

# How a tensor whose values are stored was judged, if it is not taken for a constant of the code.
PLACEHOLDER, NOISE = "placeholder", "noise"


class Details(Struct, frozen=True):
    dtype: str = ""  # of an output, or of a tensor that an op makes from nothing
    autocast_dtype: str = field(default="", name=AUTOCAST_DTYPE)  # of an output, if it was recorded under autocast
    returns: str = ""  # on the first output: the form of the whole return value
    numpy: str = ""  # a digest of the NumPy code that made a constant, or an array beside the outputs
    values: Sketch | None = None  # of a tensor that the code computes
    digest: str = ""  # of such a tensor's whole numbers or truth values, which are compared exactly
    preview: str = ""  # its first values, only to show
    attribute: str = ""  # the name under which a module holds a constant, only to show
    lists: str = ""  # a digest of arguments that are too long to store
    trainable: bool = False  # a constant that needs a gradient
    key: str = ""  # a checkpoint key that is not the tensor's name, since a wrapper stands in between
    late: bool = False  # a buffer that only `forward` fills
    trains: bool = False  # a parameter that is unused in eval mode, but used in training
    rows_vary: bool = field(default=False, name="rows vary")  # the data decides the size of the first axis
    cut_from: str = field(default="", name=CUT_FROM)  # the shapes of the weights that an exporter made this one of
    rescaled: bool = False  # a weight into which an optimiser folded the next op's factor
    quantized: str = ""  # the type that an op's result is rounded to, until the ONNX reader makes it a setting
    window: AttentionWindow | None = field(default=None, name="sight")  # of an attention or a softmax, only to explain
    judged: str = ""  # PLACEHOLDER for saved zeros or ones; NOISE if only its look says that it was learned
    call: str = ""  # what else tells a call from its like: an op's library, or which optional tensors it was given
    overwritten: bool = False  # an input that the model writes into
    same_as: int | None = field(default=None, name="same as")  # the earlier input, if the example has one tensor twice
    of_file: FileDetails | None = field(default=None, name="file")  # what a file's reader adds


NO_DETAILS = Details()
