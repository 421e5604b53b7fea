"""Say what happened at a site: a part came or went, one thing replaced another, or wires moved."""

from graphdiff.explain.comparison import Change
from graphdiff.explain.edits import Context, Edit
from graphdiff.explain.parts import PartDescriber
from graphdiff.explain.sites import Site, find_sites
from graphdiff.explain.words import layer_word, listing, op_word, ops_in_brief
from graphdiff.graph.model import OUTPUT, PLAIN_DOT, STATE_ROLES, TORCHVIZ
from graphdiff.graph.names import common_module, last, parent
from graphdiff.graph.ops import JOINS, family


def structural_edits(context: Context) -> list[Edit]:
    describer, edits = _SiteDescriber(context), []
    for site in find_sites(context):
        edits.append(describer.describe(site))
        edits[-1].changes = site.changes
    return edits


def _side_by_side(first: str, second: str) -> tuple[str, str]:
    """Two phrases that end in module paths, without the start that long paths share."""
    shared = common_module(parent(phrase.rpartition(" ")[2]) for phrase in (first, second))
    if shared.count(".") < 1:
        return first, second
    return first.replace(f"{shared}.", "…"), second.replace(f"{shared}.", "…")


class _SiteDescriber:
    def __init__(self, context: Context) -> None:
        self.context, self.old, self.new = context, context.old, context.new
        self.removed, self.added = PartDescriber(context, is_new=False), PartDescriber(context, is_new=True)
        self.places = context.new_places

    def describe(self, site: Site) -> Edit:
        gone, come = site.removed, site.added
        # PyTorch may run a linear layer as a batched product once its weight is frozen.
        frozen = all(self.new.nodes[change.new].op == "bmm" for change in site.replaced) and gone.state
        if come.ops and (edit := self.added.adapter(come)):
            edit.title += ", base weights frozen" if gone.state else ""
            return edit
        if gone.ops and (edit := self.removed.adapter(gone)):
            return edit
        if site.rewired and (edit := self._tying(site)):
            return edit
        if site.replaced and frozen and not come and self.old.graph.origin == TORCHVIZ:
            return self.removed.vanished(gone)
        if site.replaced or (gone.ops and come.ops):
            return self._swap(site)
        if gone and come and not (gone.ops or come.ops):
            return self._other_state(site)
        if gone or come:
            edit = self.added.describe(come) if come.ops or not gone else self.removed.describe(gone)
            if (come.ops and gone.state) or (gone.ops and come.state):
                edit.title += f"; {(self.removed.describe(gone) if come.ops else self.added.describe(come)).title}"
                edit.key = edit.shared_title = None
            return edit
        return self._rewiring(site.rewired)

    def _tying(self, site: Site) -> Edit | None:
        if site.removed.ops or site.added.ops or site.replaced:
            return None
        change = site.rewired[0]
        lost, gained = self.context.comparison.traded(change)
        old, new = self.old, self.new
        for b in gained:
            if new.nodes[b].role in STATE_ROLES and not new.is_alone(b):
                others = [
                    user for user in new.consumers[b] if user != change.new and new.partner[b] in self._read(user)
                ]
                if others:
                    owner, place = self.places.name(others[0]), self.context.old_places.of(change.old)
                    return Edit("tied", f"weights tied: shares the weight of {owner}", [place])
        for a in lost:
            if old.nodes[a].role in STATE_ROLES and not old.is_alone(a) and site.added.state:
                others = [user for user in new.consumers[old.partner[a]] if user != change.new]
                owner = self.places.name(others[0] if others else old.partner[a])
                title = f"weights untied: no longer shares with {owner}"
                was, now = layer_word(old.graph, change.old), layer_word(new.graph, change.new)
                return Edit(
                    "untied", title + (f"; {was} becomes {now}" if was != now else ""), [self.places.of(change.new)]
                )
        return None

    def _read(self, b: int) -> list[int]:
        """What a new node's partner read."""
        return [] if self.new.is_alone(b) else self.old.nodes[self.new.partner[b]].inputs

    def _swap(self, site: Site) -> Edit:
        old, new = self.old.graph, self.new.graph
        before = sorted([*site.removed.ops, *(change.old for change in site.replaced)])
        after = sorted([*site.added.ops, *(change.new for change in site.replaced)])
        words = [ops_in_brief(old, before), ops_in_brief(new, after)]
        if len(before) == len(after) == 1:
            kind = family(new.nodes[after[0]].op)
            alike = kind == family(old.nodes[before[0]].op) and kind in ("activation", "normalization")
            edit = Edit(f"{kind}-swapped" if alike else "replaced", " → ".join(words), [self.places.of(after[0])])
            edit.key = edit.shared_title = f"{op_word(old, before[0])} → {op_word(new, after[0])}"
            return edit
        modules = [module for index in after if (module := self.places.module(index))]
        modules = modules or [module for index in before if (module := self.context.old_places.module(index))]
        place = common_module(modules) or (modules[0] if modules else self.places.of(after[0]))
        return Edit("replaced", " → ".join(words), [place])

    def _other_state(self, site: Site) -> Edit:
        before, after = (
            listing(part.version.nodes[i].name or part.version.nodes[i].role for i in part.state + part.ends)
            for part in (site.removed, site.added)
        )
        return Edit("replaced", f"{before} → {after}", self.added.where(site.added))

    def _rewiring(self, changes: list[Change]) -> Edit:
        graph, change = self.new.graph, changes[0]
        lost, gained = self.context.comparison.traded(change)
        op, place = op_word(graph, change.new), [self.places.of(change.new)]
        was, now = _side_by_side(
            listing(map(self.context.old_places.name, lost), 2), listing(map(self.places.name, gained), 2)
        )
        if all(graph.nodes[each.new].role == OUTPUT for each in changes) and (len(changes) > 1 or not (lost or gained)):
            return Edit("rewired", "outputs reordered", ["outputs"])
        if not lost and not gained:
            counts = [len(node.inputs) for node in (self.old.nodes[change.old], graph.nodes[change.new])]
            if counts[0] != counts[1]:
                return Edit("rewired", "{} has {} operands, not {}".format(op, *counts[::-1]), place)
            return Edit("rewired", f"operands of {op} {'swapped' if counts[0] == 2 else 'reordered'}", place)
        if len(changes) > 1 and not all(graph.nodes[each.new].op == "add" for each in changes):
            return self._reordering(changes)
        if op in JOINS and graph.origin != PLAIN_DOT:
            if lost and gained:
                edit = Edit("skip-moved", f"skip connection moved: starts at {now}, not at {was}", place)
            else:
                verb = "removed" if lost else "added"
                edit = Edit(f"skip-{verb}", f"skip connection {verb}: from {was or now} into {op}", place)
            edit.key = edit.shared_title = edit.title.partition(":")[0]
            return edit
        title = (
            f"reads {now}, not {was}" if lost and gained else f"no longer reads {was}" if lost else f"also reads {now}"
        )
        return Edit("rewired", f"{op} {title}", place)

    def _short_name(self, index: int) -> str:
        module = self.places.module(index)
        return module if module and not last(module).isdecimal() else op_word(self.new.graph, index)

    def _reordering(self, changes: list[Change]) -> Edit:
        """Several nodes traded sources. Name the two that most plainly changed places."""
        moved = sorted((change.new, change.old) for change in changes if self.new.nodes[change.new].role != OUTPUT)
        for place, (b, a) in enumerate(moved[:50]):
            if later := [other for other, was in moved[place + 1 : 50] if was < a]:
                first, second = (self._short_name(index) for index in (b, later[-1]))
                plain = "{} now comes before {}".format(*(op_word(self.new.graph, i) for i in (b, later[-1])))
                title = f"order changed: {first} now comes before {second}"
                return Edit("reordered", title, [self.places.of(b)], key=plain, shared_title=f"order changed: {plain}")
        ops = listing(op_word(self.new.graph, change.new) for change in changes)
        return Edit("rewired", f"other inputs for {ops}", [self.places.of(change.new) for change in changes])
