"""Find the code that changed and that no run reached. Outputs that agree say nothing about it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from graphdiff.graph import tolerances
from graphdiff.graph.code import (
    MARKER,
    Attribute,
    Definition,
    DefinitionKind,
    Gap,
    ModelCode,
    Need,
    Needs,
    Reading,
    Unrun,
)
from graphdiff.graph.distance import gap
from graphdiff.graph.names import last, parent

_RENAMED = 0.6  # the share of its pieces that a definition under another name must have kept


_UNRUN = (Gap.NOT_CALLED, Gap.NEVER_RAN, Gap.UNSEEN)


class CodeChange(Enum):
    EDITED = auto()
    REMOVED = auto()  # `piece` is then the one that follows in the new version
    CONSTANT = auto()
    ATTRIBUTE = auto()
    ATTRIBUTE_GONE = auto()
    OPTION_GONE = auto()
    OPTION_RENAMED = auto()
    OTHER_DEFAULT = auto()
    METHOD_GONE = auto()


class Unreached(NamedTuple):
    change: CodeChange
    file: str
    where: str  # the definition, by its new name
    piece: int = 0
    gap: Gap | None = None
    needs: Needs = ()
    about: tuple[str, ...] = ()  # an attribute, or an option with its new name or with both defaults
    digest: str = ""  # of the code that came or went, so that an acceptance holds for this change only

    @property
    def identity(self) -> tuple[object, ...]:
        """What stays the same whichever runs were made."""
        return self.change, self.where, self.piece, self.about


class CodeComparison(NamedTuple):
    has_changed: bool = False  # in any way, whether it ran or not
    unreached: tuple[Unreached, ...] = ()
    other_values: tuple[Need, ...] = ()  # for the settings whose one value may hide what changed code does with them


class _Edit(NamedTuple):
    """The places of the pieces that only the old or only the new version of a definition has."""

    old: Definition | None
    new: Definition | None
    gone: dict[int, int]  # each with the place in the new version where it stood
    come: list[int]


def compare_code(old: ModelCode | None, new: ModelCode | None, runs_agree: bool) -> CodeComparison:
    """Return what changed in the model's code. A new function counts only if it ran and the results stayed."""
    if not old or not new or old == new:
        return CodeComparison()
    found = _Changes(old, new, runs_agree)
    unreached = (*found.pieces(), *found.signatures(), *found.attributes())
    edits = [edit for edit in found.edits if edit.gone or edit.come]
    return CodeComparison(bool(unreached or edits), unreached, _other_values(old, new, edits))


def _other_values(old: ModelCode, new: ModelCode, edits: Sequence[_Edit]) -> tuple[Need, ...]:
    """Return other values for the settings that only the old or the new lines read, and then for idle ones."""
    before = [each for edit in edits for each in _read_at(edit.old, edit.gone)]
    after = [each for edit in edits for each in _read_at(edit.new, edit.come)]
    one_sided = {each.other for each in before} ^ {each.other for each in after}
    # A count of 1 also shapes the tensors that the changed lines are given.
    around = [each for edit in edits if edit.old and edit.new for each in edit.new.readings if each.other.value == "2"]
    wanted = [each.other for each in (*before, *after) if each.other in one_sided]
    wanted += [each.other for each in (*after, *around) if each.is_idle]
    # Two formulas may agree at a count of 2, as a linear and a logarithmic scale of two points do.
    wanted += [each.other for each in after if each.other.value == "4"]
    known = [{each.other for one in code.definitions for each in one.readings} for code in (old, new)]
    options = [{each.name for one in code.definitions for each in one.options} for code in (old, new)]
    return tuple(
        need
        for need in dict.fromkeys(wanted)
        if all(need in read or need.name in offered for read, offered in zip(known, options, strict=True))
    )


def _read_at(definition: Definition | None, places: Collection[int]) -> list[Reading]:
    readings = definition.readings if definition else ()
    return [each for each in readings if any(place in places for place in each.pieces)]


class _Changes:
    def __init__(self, old: ModelCode, new: ModelCode, runs_agree: bool) -> None:
        self.old, self.new, self.runs_agree = old, new, runs_agree
        self.edits = [_edit(*pair) for pair in _paired(old.definitions, new.definitions)]

    def pieces(self) -> Iterator[Unreached]:
        for edit in self.edits:
            if edit.new and not self._is_only_new(edit):
                edited = list(self._come(edit, edit.new))
                yield from edited
                yield from self._gone(edit, edit.new, {each.piece for each in edited})

    def signatures(self) -> Iterator[Unreached]:
        classes = {parent(each.name): each.file for each in self.new.definitions}
        for old, new, _, _ in self.edits:
            if not old or not _is_public(old.name):
                continue
            is_lost = old.kind is DefinitionKind.METHOD and (not new or last(new.name) != last(old.name))
            if is_lost and not old.was_entered and parent(old.name) in classes and not self._is_inherited(old):
                yield Unreached(CodeChange.METHOD_GONE, classes[parent(old.name)], old.name)
            elif new:
                yield from _other_options(old, new)

    def attributes(self) -> Iterator[Unreached]:
        before = {each.name: each for each in self.old.attributes}
        readers = {
            (edit.new.name, each.piece): (edit, edit.new) for edit in self.edits if edit.new for each in edit.new.unrun
        }
        for now in self.new.attributes:
            was = before.get(now.name, now)
            gaps = map(gap, was.tables, now.tables)
            edit, reader = readers.get((now.reader, now.piece), (None, None))
            if not edit or not reader:  # a merge may have taken the two lines from other snapshots
                continue
            unrun = _unrun(reader)[now.piece]
            if not now.digest:
                if now.piece not in edit.come and self._was_set(now, edit):
                    about = (last(now.name),)
                    yield Unreached(CodeChange.ATTRIBUTE_GONE, reader.file, reader.name, *_placed(unrun), about)
            elif _has_turned(unrun, was, edit):
                continue
            elif was.digest != now.digest or max(gaps, default=0) > tolerances.LONG_TABLE:
                marks = [f"{mark:.3f}" for table in now.tables[:1] for mark in table.marks[:2]]
                about, digest = (last(now.name),), " ".join([now.digest, *marks])
                yield Unreached(CodeChange.ATTRIBUTE, reader.file, reader.name, *_placed(unrun), about, digest)

    def _was_set(self, attribute: Attribute, edit: _Edit) -> bool:
        """Return True if the old version had the code that reads an attribute, and did not miss that attribute."""
        missed = {last(each.name) for each in self.old.attributes if not each.digest}
        return bool(edit.old) and last(attribute.name) not in missed

    def _come(self, edit: _Edit, new: Definition) -> Iterator[Unreached]:
        unrun, words = _unrun(new), new.digests.split()
        change = CodeChange.CONSTANT if new.kind is DefinitionKind.CONSTANT else CodeChange.EDITED
        # The end of a block comes and goes with its test. One that moved takes a statement in or out.
        has_moved_an_end = edit.old and MARKER in (edit.old.digests.split()[place] for place in edit.gone)
        has_only_ends = all(words[place] == MARKER for place in edit.come)
        for place in edit.come:
            if place not in unrun or self._is_for_new_callers(unrun[place], edit):
                continue
            if unrun[place].gap is Gap.BOUND and not _has_test(edit.old, edit.gone):
                continue
            if words[place] == MARKER and not (has_moved_an_end and has_only_ends):
                continue
            if words[place] == MARKER or not self._has_moved(words[place], edit, self._taken_away):
                yield Unreached(change, new.file, new.name, *_placed(unrun[place]), digest=words[place])

    def _gone(self, edit: _Edit, new: Definition, edited: set[int]) -> Iterator[Unreached]:
        """Yield the unrun pieces that were removed, apart from checks, whose loss breaks no caller."""
        if not edit.old:
            return
        unrun, words = _unrun(edit.old), edit.old.digests.split()
        for place, stood in edit.gone.items():
            if place not in unrun or unrun[place].gap is Gap.CHECK or words[place] == MARKER or stood in edited:
                continue
            if unrun[place].gap is Gap.BOUND and not _has_test(new, edit.come):
                continue
            is_replaced_by_run = stood in edit.come and stood not in _unrun(new) and unrun[place].gap not in _UNRUN
            if not is_replaced_by_run and not self._has_moved(words[place], edit, self._brought):
                _, why, needs = _placed(unrun[place])
                yield Unreached(CodeChange.REMOVED, new.file, new.name, stood, why, needs, digest=words[place])

    def _is_only_new(self, edit: _Edit) -> bool:
        """Return True for a new definition that nothing old leads to, or whose use the results show anyway."""
        if edit.old or not edit.new:
            return False
        if edit.new.kind is DefinitionKind.OVERRIDE and not edit.new.was_entered:
            return parent(edit.new.name) not in {parent(each.name) for each in self.old.definitions}
        return edit.new.kind is DefinitionKind.CONSTANT or not edit.new.was_entered or not self.runs_agree

    def _is_inherited(self, method: Definition) -> bool:
        return any(not edit.old and edit.new and last(edit.new.name) == last(method.name) for edit in self.edits)

    def _is_for_new_callers(self, unrun: Unrun, edit: _Edit) -> bool:
        if unrun.gap is Gap.NOT_CHOSEN:  # a further entry is a further word for an option
            return unrun.piece not in edit.gone.values()
        return self._needs_something_new(unrun.needs)

    def _needs_something_new(self, needs: Needs) -> bool:
        def is_new(need: Need) -> bool:
            is_word = need.value.startswith("'")
            return need.name in self._new_settings or (is_word and need.value not in self._old_words)

        return bool(needs) and all(any(map(is_new, group)) for group in needs)

    @cached_property
    def _new_settings(self) -> set[str]:
        def settings(code: ModelCode, with_parameters: bool) -> set[str]:
            options = {option.name for each in code.definitions for option in each.options}
            own = [each for each in code.definitions if with_parameters or last(each.name) == "__init__"]
            return options.union(*(each.settings for each in own))

        return settings(self.new, with_parameters=False) - settings(self.old, with_parameters=True)

    @cached_property
    def _old_words(self) -> set[str]:
        return {word for each in self.old.definitions for word in each.words}

    @cached_property
    def _taken_away(self) -> list[tuple[_Edit, str]]:
        return [(edit, word) for edit in self.edits if edit.old for word in _words_at(edit.old, list(edit.gone))]

    @cached_property
    def _brought(self) -> list[tuple[_Edit, str]]:
        return [(edit, word) for edit in self.edits if edit.new for word in _words_at(edit.new, edit.come)]

    @staticmethod
    def _has_moved(word: str, edit: _Edit, others: list[tuple[_Edit, str]]) -> bool:
        """Return True if the same piece went from another definition, or came to one."""
        return any(other is not edit and own.partition(":")[0] == word.partition(":")[0] for other, own in others)


def _has_test(definition: Definition | None, places: Collection[int]) -> bool:
    """Return True if one of these pieces is a test that a bound in the other version may have replaced.

    A bound that is only added or removed needs no listing, since both of its ways ran beside the other version's one.
    """
    unrun = definition.unrun if definition else ()
    return any(each.piece in places and each.gap in (Gap.BOUND, Gap.ONE_WAY) for each in unrun)


def _has_turned(test: Unrun, was: Attribute, edit: _Edit) -> bool:
    """Return True if an attribute's test went one way in each version, and not the same way. The runs show that."""
    earlier = _unrun(edit.old).get(was.piece) if edit.old and was.reader == edit.old.name else None
    return bool(earlier and earlier.gap is test.gap is Gap.ONE_WAY and earlier.needs != test.needs)


def _paired(
    old: Sequence[Definition], new: Sequence[Definition]
) -> Iterator[tuple[Definition | None, Definition | None]]:
    """Pair definitions by file and name, then by name, and then by what they hold."""
    before, after = list(old), list(new)
    for is_pair in (lambda a, b: (a.file, a.name) == (b.file, b.name), lambda a, b: a.name == b.name, _is_renamed):
        for now in list(after):
            if was := next((each for each in before if is_pair(each, now)), None):
                before.remove(was)
                after.remove(now)
                yield was, now
    yield from ((was, None) for was in before)
    yield from ((None, now) for now in after)


def _is_renamed(old: Definition, new: Definition) -> bool:
    if parent(old.name) != parent(new.name) and last(old.name) != last(new.name):
        return False
    before, after = (Counter(word[-6:] for word in each.digests.split() if word != MARKER) for each in (old, new))
    return bool(before) and (before & after).total() >= _RENAMED * max(before.total(), after.total())


def _edit(old: Definition | None, new: Definition | None) -> _Edit:
    """Return the shorter edit: with the names of locals, or without them. Mixing the two would hide a swap."""
    edits = []
    for part in (0, -1):
        before, after = (
            [word.split(":")[part] for word in each.digests.split()] if each else [] for each in (old, new)
        )
        edit = _Edit(old, new, {}, [])
        for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
            if tag != "equal":
                edit.gone.update(
                    {place: min(new_start + place - start, max(new_end - 1, new_start)) for place in range(start, end)}
                )
                edit.come.extend(range(new_start, new_end))
        edits.append(edit)
    return min(edits, key=lambda edit: len(edit.gone) + len(edit.come))


def _other_options(old: Definition, new: Definition) -> Iterator[Unreached]:
    """Yield each option that callers lose, and each default that changed without a run that used both."""
    after = {option.name: option for option in new.options}
    added = [option for option in new.options if option.name not in {each.name for each in old.options}]
    for was in old.options:
        now = after.get(was.name)
        renamed = next((each for each in added if each.default == was.default), None)
        if not now and renamed:
            yield Unreached(CodeChange.OPTION_RENAMED, new.file, new.name, about=(was.name, renamed.name))
        elif not now:
            yield Unreached(CodeChange.OPTION_GONE, new.file, new.name, about=(was.name,))
        elif was.default != now.default and not (was.was_used and now.was_used):
            yield Unreached(CodeChange.OTHER_DEFAULT, new.file, new.name, about=(was.name, was.default, now.default))


def _is_public(name: str) -> bool:
    return not any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def _unrun(definition: Definition) -> dict[int, Unrun]:
    return {each.piece: each for each in definition.unrun}


def _placed(unrun: Unrun) -> tuple[int, Gap, Needs]:
    return unrun.piece, unrun.gap, unrun.needs


def _words_at(definition: Definition, places: Sequence[int]) -> list[str]:
    words = definition.digests.split()
    return [words[place] for place in places]
