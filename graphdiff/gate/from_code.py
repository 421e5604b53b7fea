"""The two sides of a model that is recorded from its code."""

from collections.abc import Sequence
from dataclasses import replace

from graphdiff.compare.caveats import Note
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.errors import GraphdiffError
from graphdiff.gate.dumps import Changed
from graphdiff.git.trees import Tree
from graphdiff.record.models import Model, configured
from graphdiff.record.recorder import Recorded, Recorder, UnbuiltError


def changed_models(recorder: Recorder, base: Tree, head: Tree, models: Sequence[Model]) -> list[Changed]:
    return [changed_model(recorder, base, head, model, head) for model in models]


def changed_model(recorder: Recorder, base: Tree, head: Tree, model: Model, today: Tree) -> Changed:
    old, new = recorder.record_each([(as_configured_in(side, model), side) for side in (base, head)], today)
    if isinstance(new, UnbuiltError):
        return Changed(model.name, model.name, error=new)
    if isinstance(old, Recorded):
        lent = [side.label for side, recorded in ((base, old), (head, new)) if recorded.is_recipe_lent]
        notes = [Note(RunCaveat.RECIPE_LENT, tuple(lent))] if lent else []
        return Changed(model.name, model.name, old.graph, new.graph, notes=notes)
    if old.is_absent:
        return Changed(model.name, model.name, new=new.graph, notes=[Note(RunCaveat.OLD_UNUSABLE, (str(old),))])
    return Changed(model.name, model.name, error=old)


def as_configured_in(side: Tree, model: Model) -> Model:
    """A configured name may have stood for another function. How it is recorded stays the same on both sides."""
    try:
        known = configured(side) if model.key else []
    except GraphdiffError:  # a later commit may be the one that mends it
        return model
    same = (other for other in known if (other.key, other.recipe.folder) == (model.key, model.recipe.folder))
    return replace(model, recipe=replace(model.recipe, model=next(same, model).recipe.model))
