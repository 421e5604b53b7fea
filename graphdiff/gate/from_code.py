"""The two sides of a model that is recorded from its code."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from graphdiff.compare.caveats import Note
from graphdiff.compare.library import Library
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.portability import loads_as_it_is, may_need_converting
from graphdiff.compare.variants import RecordedVariant, agrees_once_converted, variants_for
from graphdiff.errors import GraphdiffError
from graphdiff.formats.dot import stable_writer
from graphdiff.gate.dumps import ModelChange
from graphdiff.git.trees import Tree, TreeKind
from graphdiff.graph.code import Variant
from graphdiff.graph.model import Graph
from graphdiff.record.job import CarryOver
from graphdiff.record.models import Model, chosen, configured
from graphdiff.record.recorder import Recorded, Recorder, Side, UnbuiltError
from graphdiff.record.states import digest


def changed_models(
    recorder: Recorder, base: Tree, head: Tree, models: Sequence[Model], today: Tree
) -> list[ModelChange]:
    """Record each model at both revisions, and return the pairs."""
    known = [_configured_in(side) for side in (base, head)]
    wanted = [
        (_with_function_of(own, model), side) for model in models for own, side in zip(known, (base, head), strict=True)
    ]
    found, changes = recorder.record(wanted, today), []
    for model, old, new in zip(models, found[::2], found[1::2], strict=True):
        if len(models) > 1 and isinstance(old, Recorded) and isinstance(new, Recorded) and old.dot == new.dot:
            changes.append(ModelChange(model.name, model.name, is_untouched=True))
        else:
            changes.append(recorded_change(model, base, head, old, new))
    library = library_of(changes)
    for model, changed in zip(models, changes, strict=True):
        changed.options = options_naming([model], base, head)
        if has_moved_weights(changed):
            _add_port(recorder, changed, model, base, head, today)
        changed.variants = recorded_variants(recorder, changed, *_sides(model, base, head), today, library)
    return changes


def has_moved_weights(changed: ModelChange) -> bool:
    """Return True if old checkpoints no longer load, and a conversion might mend that."""
    old, new = changed.old, changed.new
    return bool(old and new and not loads_as_it_is(old, new) and may_need_converting(old, new))


def library_of(changes: Sequence[ModelChange]) -> Library:
    variants = (each for changed in changes for each in changed.variants if each.is_usable and not each.needs_port)
    return Library([*((each.old, each.new) for each in changes), *((each.old, each.new) for each in variants)])


def add_runs_of_its_code(
    recorder: Recorder | None, changed: ModelChange, base: Tree, head: Tree, library: Library
) -> None:
    """Give a change of a stored snapshot its port and its variants, or else a note on how to get them."""
    if has_moved_weights(changed):
        if model := next((each for each in configured(head) if each.name == changed.path), None):
            changed.options = options_naming([model], base, head)
            _add_port(recorder, changed, model, base, head, head)
        if not changed.port:
            return
    add_variants_of_its_code(recorder, changed, base, head, library)


def add_variants_of_its_code(
    recorder: Recorder | None, changed: ModelChange, base: Tree, head: Tree, library: Library | None = None
) -> None:
    """Run the variants of a stored snapshot if both sides can be built. Else name the command that would."""
    if changed.variants or not (changed.old and changed.new):
        return
    if not variants_for(changed.old, changed.new, library, changed.port):
        return
    if not (model := _stored_at(changed.path, head)):
        return
    if recorder and recorder.has_torch:
        with contextlib.suppress(GraphdiffError):  # the function that lists the models may not run here
            for member in chosen([model], [changed.path], recorder.lister(head)):
                old, new = _sides(member, base, head)
                changed.variants = recorded_variants(recorder, changed, old, new, head, library)
                if changed.variants or all(isinstance(each, Recorded) for each in recorder.record([old, new], head)):
                    return
    key = model.key + changed.path.removeprefix(model.name).removesuffix(".dot")
    options = options_naming([replace(model, key=key)], base, head)
    changed.notes = [*changed.notes, Note(RunCaveat.VARIANTS_UNTRIED, tuple(options))]


def _stored_at(path: str, side: Tree) -> Model | None:
    """Return the configured model with this snapshot, or the one that stands for it among many."""
    for model in _configured_in(side).values():
        if model.name == path or (model.recipe.lister and path.startswith(f"{model.name}/")):
            return model
    return None


def recorded_variants(
    recorder: Recorder,
    changed: ModelChange,
    old: Side,
    new: Side,
    today: Tree | None,
    library: Library | None = None,
) -> list[RecordedVariant]:
    """Record both versions with each variant that could reach the change. One that a side does not have is dropped.

    What another model of the `library` has reached needs no variant, and the library learns of these.
    """
    if not (changed.old and changed.new and changed.old.code):
        return []
    variants = variants_for(changed.old, changed.new, library, changed.port)
    if not today:  # the code may lie outside git, where no scratch copy can be made
        variants = [each for each in variants if not each.calls_a_method]
    newly_named = [each for each in variants if each.name and each not in changed.old.code.named_variants]
    found = recorder.record_variants(variants, old, new, today, newly_named)
    is_converted, recorded = agrees_once_converted(changed.old, changed.new, changed.port), []
    for variant, pair in zip(variants, found, strict=True):
        faults = [each.answer for each in pair if isinstance(each, UnbuiltError)]
        if len(faults) < 2 and all(fault.is_broken for fault in faults):
            before, after = (each.graph if isinstance(each, Recorded) else None for each in pair)
            recorded.append(RecordedVariant(variant, before, after, faults[0].fault if faults else ""))
            if is_converted and before and after and may_need_converting(before, after):
                port = None
                with contextlib.suppress(UnbuiltError):  # the variant is then unknown
                    port = recorder.port(_varied(old, variant), _varied(new, variant), today, carry_over(before))
                recorded[-1] = recorded[-1]._replace(needs_port=True, port=port)
            elif library and recorded[-1].is_usable:
                library.add(before, after)
    return recorded


def _varied(side: Side, variant: Variant) -> Side:
    model, tree = side
    return replace(model, recipe=replace(model.recipe, how=model.recipe.how._replace(variant=variant))), tree


def _sides(model: Model, base: Tree, head: Tree) -> tuple[tuple[Model, Tree], tuple[Model, Tree]]:
    return (as_configured_in(base, model), base), (as_configured_in(head, model), head)


def carry_over(old: Graph) -> CarryOver:
    """Return the task of carrying this model's weights over. Its name stands for the model in the cache."""
    return CarryOver(digest(stable_writer.render(old, is_private=True)))


def options_naming(models: Sequence[Model], base: Tree | None, head: Tree | None) -> list[str]:
    """Return the options that name the two versions to `convert`, without those that it takes by default."""
    words = [word for model in models for word in ("--model", model.key or model.recipe.model)]
    given = models[0].inputs if models[0].inputs != models[0].recipe.inputs else ()
    words += [word for example in given for word in ("--input", str(example))]
    needs_both = len(models) > 1 or bool(head and head.kind is TreeKind.COMMIT)
    for flag, side in (("--from", base), ("--to", head)):
        if side and side.kind is TreeKind.COMMIT and (side.label != "HEAD" or needs_both):
            words += [flag, side.label]
    return words


def _add_port(
    recorder: Recorder | None, changed: ModelChange, model: Model, base: Tree, head: Tree, today: Tree
) -> None:
    """Give a change its port, or else a note on why it has none."""
    assert changed.old
    old, new = _sides(model, base, head)
    why = Note(RunCaveat.CONVERSION_UNTRIED, tuple(changed.options))
    if recorder:
        with contextlib.suppress(UnbuiltError):  # the two snapshots are still judged
            changed.port = recorder.port(old, new, today, carry_over(changed.old))
            why = Note(RunCaveat.CONVERSION_FAILED)
    if not changed.port:
        changed.notes = [*changed.notes, why]


def recorded_change(
    model: Model, base: Tree, head: Tree, old: Recorded | UnbuiltError, new: Recorded | UnbuiltError
) -> ModelChange:
    if isinstance(new, UnbuiltError):
        return ModelChange(model.name, model.name, error=new)
    if isinstance(old, Recorded):
        lent = [side.label for side, recorded in ((base, old), (head, new)) if recorded.is_recipe_lent]
        notes = [Note(RunCaveat.RECIPE_LENT, tuple(lent))] if lent else []
        return ModelChange(model.name, model.name, old.graph, new.graph, notes=notes)
    if old.answer.is_absent or old.answer.is_broken:  # the commit that mends a broken model can be accepted
        caveat = RunCaveat.OLD_ABSENT if old.answer.is_absent else RunCaveat.OLD_BROKEN
        return ModelChange(model.name, model.name, new=new.graph, notes=[Note(caveat, (str(old),))])
    return ModelChange(model.name, model.name, error=old)


def unchecked_models(changed: Sequence[ModelChange]) -> list[str]:
    """Return a sentence for each model that could not be compared, since its old code does not run."""
    return [note.about[0] for each in changed for note in each.notes if note.caveat is RunCaveat.OLD_BROKEN]


def as_configured_in(side: Tree, model: Model) -> Model:
    """Return the model with the function that its name stood for in this revision, and with today's options."""
    return _with_function_of(_configured_in(side) if model.key else {}, model)


def _configured_in(side: Tree) -> dict[tuple[str, str], Model]:
    with contextlib.suppress(GraphdiffError):  # a later commit may be the one that mends it
        return {(model.key, model.recipe.folder): model for model in configured(side)}
    return {}


def _with_function_of(known: dict[tuple[str, str], Model], model: Model) -> Model:
    return replace(
        model, recipe=replace(model.recipe, model=known.get((model.key, model.recipe.folder), model).recipe.model)
    )
