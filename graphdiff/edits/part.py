"""The nodes of a region that only one version has."""

from functools import cached_property

from graphdiff.compare.comparison import Version
from graphdiff.edits.context import Context
from graphdiff.edits.place import Before, Fixed, Module, Place, modules
from graphdiff.graph.model import INPUT, OUTPUT, STATE_ROLES
from graphdiff.graph.names import common_module, last
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import ADD


class RegionPart:
    def __init__(self, context: Context, is_new: bool) -> None:
        self.context, self.is_new = context, is_new
        self.version, self.other = (context.new, context.old) if is_new else (context.old, context.new)
        self.graph, self.nodes, self.places = self.version.graph, self.version.nodes, context.places(self.version)
        self.modules = context.new_modules if is_new else context.old_modules
        self.ops: list[int] = []
        self.state: list[int] = []  # parameters and buffers
        self.ends: list[int] = []  # inputs and outputs

    def __bool__(self) -> bool:
        return bool(self.ops or self.state or self.ends)

    def add(self, index: int) -> None:
        role = self.nodes[index].role
        if role in STATE_ROLES:
            self.state.append(index)
        elif role in (INPUT, OUTPUT):
            self.ends.append(index)
        else:
            self.ops.append(index)

    @cached_property
    def layers(self) -> list[int]:
        """The ops that read a parameter or a buffer."""
        return [index for index in self.ops if state_of(self.graph, index)]

    def entries(self) -> list[int]:
        """Return the kept ops and inputs that this part reads."""
        sources = (source for index in self.ops + self.ends for source in self.nodes[index].inputs)
        return sorted({s for s in sources if not self.version.is_alone(s) and self.nodes[s].role not in STATE_ROLES})

    def holders(self) -> list[int]:
        """Return the kept ops that read this part's parameters or buffers."""
        return self.kept_readers(self.state)

    def branches_from(self, entry: int) -> bool:
        """Return True if an op other than the last one reads this node."""
        return any(entry in self.nodes[index].inputs for index in self.ops[:-1])

    def is_residual(self) -> bool:
        """Return True if the part's result is added to the node that the part starts from."""
        entries, final = self.entries(), self.nodes[self.ops[-1]]
        return final.op == ADD and len(entries) == 1 and entries[0] in final.inputs and self.branches_from(entries[0])

    def short_names(self, tensors: list[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(last(self.nodes[index].name or self.nodes[index].role) for index in tensors))

    def where(self) -> list[Place]:
        """Return the part's places: its modules if it has names, and otherwise the nearest landmark."""
        if named := self.modules.covering(self.state):
            return modules(named)
        if not self.ops:
            return [self.places.of(index) for index in self.holders() or self.state or self.ends]
        if module := common_module([self.nodes[index].module or "" for index in self.ops]):
            return [Module(module)]
        entries = self.entries()
        return [self.places.after(entries[-1]) if entries else self._place_before_readers()]

    def _place_before_readers(self) -> Place:
        """Return the place of a part that no kept node feeds, which is told by the op that reads it."""
        users = self.kept_readers(self.ops)
        if not users or self.ops[0] <= (self.places.layers or [0])[0]:
            return Fixed.START
        if self.graph.shows.only_gradient_paths:
            return self.places.of(self.ops[-1])
        return Before(self.places.mention(users[0]))

    def kept_readers(self, indices: list[int]) -> list[int]:
        return sorted({u for index in indices for u in self.version.consumers[index] if not self.version.is_alone(u)})


def is_next_skip(version: Version, first: int, second: int) -> bool:
    """Return True for two unpaired additions in a row that each go around kept ops, as in consecutive blocks."""
    nodes = version.nodes
    if not all(nodes[i].op == ADD and version.is_alone(i) and len(set(nodes[i].inputs)) == 2 for i in (first, second)):
        return False
    (other,) = set(nodes[second].inputs) - {first}
    starts_a_path = any(not version.is_alone(user) and user <= other for user in version.consumers[first])
    return starts_a_path and not version.is_alone(other) and not all(map(version.is_alone, nodes[first].inputs))
