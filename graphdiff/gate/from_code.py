"""The two sides of a model that is recorded from its code."""

from collections.abc import Sequence
from dataclasses import replace

from graphdiff.compare.caveats import Note
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.errors import GraphdiffError
from graphdiff.gate.dumps import ModelChange
from graphdiff.git.trees import Tree
from graphdiff.record.models import Model, configured
from graphdiff.record.recorder import Recorded, Recorder, UnbuiltError


def changed_models(
    recorder: Recorder, base: Tree, head: Tree, models: Sequence[Model], today: Tree
) -> list[ModelChange]:
    """Record each model at both revisions, and return the pairs."""
    found = recorder.record([(as_configured_in(side, model), side) for model in models for side in (base, head)], today)
    return [_paired(model, base, head, *found[2 * place : 2 * place + 2]) for place, model in enumerate(models)]


def _paired(
    model: Model, base: Tree, head: Tree, old: Recorded | UnbuiltError, new: Recorded | UnbuiltError
) -> ModelChange:
    if isinstance(new, UnbuiltError):
        return ModelChange(model.name, model.name, error=new)
    if isinstance(old, Recorded):
        lent = [side.label for side, recorded in ((base, old), (head, new)) if recorded.is_recipe_lent]
        notes = [Note(RunCaveat.RECIPE_LENT, tuple(lent))] if lent else []
        return ModelChange(model.name, model.name, old.graph, new.graph, notes=notes)
    if old.answer.is_absent or old.answer.is_broken:  # the commit that mends a broken model has to pass
        caveat = RunCaveat.OLD_UNUSABLE if old.answer.is_absent else RunCaveat.OLD_BROKEN
        return ModelChange(model.name, model.name, new=new.graph, notes=[Note(caveat, (str(old),))])
    return ModelChange(model.name, model.name, error=old)


def unchecked_models(changed: Sequence[ModelChange]) -> list[str]:
    """Return a sentence for each model that could not be compared, since its old code does not run."""
    return [note.about[0] for each in changed for note in each.notes if note.caveat is RunCaveat.OLD_BROKEN]


def as_configured_in(side: Tree, model: Model) -> Model:
    """Return the model with the function that its name stood for in this revision, and with today's options."""
    try:
        known = configured(side) if model.key else []
    except GraphdiffError:  # a later commit may be the one that mends it
        return model
    same = (other for other in known if (other.key, other.recipe.folder) == (model.key, model.recipe.folder))
    return replace(model, recipe=replace(model.recipe, model=next(same, model).recipe.model))
