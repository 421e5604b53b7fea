"""Sentences for what a tool did to a whole model."""

from graphdiff.edits.facts.transforms import (
    Exported,
    NormsFolded,
    OpenSizes,
    Optimised,
    Precision,
    Transform,
    TreeEnsemble,
)
from graphdiff.wording.counts import listing
from graphdiff.wording.titles.sentence import sentence


@sentence.register
def _precision(fact: Precision) -> str:
    if not _is_narrow(fact.new) or _is_narrow(fact.old):
        return f"converted from {fact.old} to {fact.new}{_reach(fact)}"
    subject = "weights and activations" if fact.has_activations else "weights"
    return f"{subject} quantised to {fact.new}{_reach(fact)}"


@sentence.register
def _norms_folded(fact: NormsFolded) -> str:
    return f"batch norms {'now' if fact.is_folded else 'no longer'} folded into the layers before them{_reach(fact)}"


@sentence.register
def _open_sizes(fact: OpenSizes) -> str:
    opened, fixed = (
        [size for size in own if size not in other] for own, other in ((fact.new, fact.old), (fact.old, fact.new))
    )
    if opened and fixed:
        return f"dynamic sizes: {listing(fixed)} → {listing(opened)}"
    if opened or fixed:
        return f"{'now' if opened else 'no longer'} dynamic: {listing(opened or fixed)}"
    return "dynamic sizes are shared in another way"


@sentence.register
def _exported(fact: Exported) -> str:
    return "respelled by the exporter" if fact.is_new_the_export else "no longer spelled as the exporter does"


@sentence.register
def _optimised(fact: Optimised) -> str:
    if not fact.is_optimised:
        return "no longer optimised by ONNX Runtime"
    fused = f", with the fused ops {listing(fact.fused_ops, 5)}" if fact.fused_ops else ""
    return f"optimised {'otherwise ' if fact.was_optimised else ''}by ONNX Runtime{fused}"


@sentence.register
def _tree_ensemble(fact: TreeEnsemble) -> str:
    trees, depth, classes = (f"{x:,}" if x == y else f"{x:,} → {y:,}" for x, y in zip(fact.old, fact.new, strict=True))
    sizes = f"{trees} {'tree' if trees == '1' else 'trees'}, depth {depth}"
    if classes != "0":
        sizes += f", {classes} classes"
    return f"tree ensemble{' with other splits' if fact.old == fact.new else ''}: {sizes}"


def _is_narrow(dtype: str) -> bool:
    return "int" in dtype or dtype.startswith(("float8", "float4"))


def _reach(fact: Transform) -> str:
    if fact.left_out:
        return f", all but {listing(fact.left_out)}"
    return f", only {listing(fact.reached)}" if fact.reached else ""
