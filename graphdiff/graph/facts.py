"""What is known about a graph as a whole."""

from enum import StrEnum

from msgspec import Struct, field


class StandIn(StrEnum):
    """What the model's code asks for, this machine lacks, and something plainer replaced."""

    GPU = "cuda"
    RANKS = "torch.distributed"
    FLASH_ATTN = "flash_attn"
    XFORMERS = "xformers"


class GraphFacts(Struct, frozen=True):
    mode: str = ""  # of a snapshot: eval or train
    seed: int | None = None
    variant: str = ""  # what was set otherwise than the recipe has it, or called
    unseen: str = ""  # the parts of the model that could not be recorded, in words
    stand_ins: tuple[str, ...] = field(default=(), name="stand-ins")  # each is a StandIn
    absent_packages: tuple[str, ...] = field(default=(), name="absent packages")  # imported, and not used by the model
    varies: tuple[str, ...] = ()  # the modules whose graph can differ from run to run
    training: tuple[str, ...] = ()  # the modules whose own code asks whether they are training
    has_saved_tensors: bool = field(default=False, name="saved")  # torchviz's show_saved
    has_settings: bool = field(default=False, name="settings")  # torchviz's show_attrs
    opset: str = ""
    plumbing: str = ""  # the counts of the constants and shape arithmetic that were folded away
    fused_ops: tuple[str, ...] = field(default=(), name="fused ops")  # of an optimiser, which were read as their steps
    sample_sizes: tuple[str, ...] = field(default=(), name="sample sizes")  # each as "batch = 2"
    channel_axis: int | None = field(default=None, name="channel axis")  # of a drawing that shows no weights

    @property
    def is_optimised(self) -> bool:
        """True for a file that ONNX Runtime saved, which imports its private domains, or that has its fused ops."""
        return bool(self.fused_ops) or "com.microsoft.nchwc" in self.opset
