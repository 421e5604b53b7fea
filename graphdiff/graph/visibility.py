"""What a graph can show. Its reader declares that, so that no later step needs to know where the graph came from."""

from dataclasses import dataclass, fields

# Stored files may have one word for a group of flags.
_STORED_WORDS = {
    "backward_pass": ("only_gradient_paths", "backend_ops"),
    "exported": ("exporter_names", "conversions", "own_weights"),
    "drawing": ("layer_boxes", "omissions"),
}


@dataclass(frozen=True)
class Visibility:
    ops: bool = False  # nodes are a model's ops and tensors, and not bare labels
    inputs: bool = False  # the model's inputs are nodes
    all_state: bool = False  # buffers, frozen and idle parameters are there too, so what is missing is really gone
    all_settings: bool = False  # a setting that is not listed has its default
    modules: bool = False  # each op names the module that called it
    details: bool = False  # nodes have `Details`
    file_details: bool = False  # nodes have `FileDetails`
    only_gradient_paths: bool = False  # an op or operand is there only if a gradient flows through it
    backend_ops: bool = False  # the spelling of ops and the number of layout ops vary with the version and the device
    exporter_names: bool = False  # weights have names that an exporter chose, so no checkpoint has to fit them
    conversions: bool = False  # a tool may have optimised or quantised the graph, or moved it to another opset
    own_weights: bool = False  # the file carries its weights, so they cannot be drawn
    only_tensors: bool = False  # a checkpoint: there are keys and values, and no ops or inputs
    layer_boxes: bool = False  # a node may stand for a whole layer, which `formats.unboxing` opens
    omissions: bool = False  # weights, sizes and settings may be left out

    def shared_with(self, other: "Visibility") -> "Visibility":
        """Return the flags that hold for both graphs."""
        return Visibility(**dict.fromkeys(set(self.names()) & set(other.names()), True))

    def names(self) -> list[str]:
        """Return the names of the flags that are set."""
        return [field.name for field in fields(self) if getattr(self, field.name)]

    @classmethod
    def named(cls, names: list[str]) -> "Visibility":
        """Return the visibility that was stored under these words."""
        flags = {flag for name in names for flag in _STORED_WORDS.get(name, [name])}
        return cls(**{field.name: field.name in flags for field in fields(cls)})


FORWARD_PASS = Visibility(ops=True, inputs=True, all_state=True, all_settings=True, modules=True)
