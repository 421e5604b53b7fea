"""Infer how one model's weights become another's, as typed data. Nothing here needs a framework.

1. A traced run of each model gives its layers. `wiring` defines them, and the words *pool*, *row op* and *arrival*.
2. `folding` merges the old layers that the new model lacks into those beside them.
3. `pairing` pairs the pools of layers, and `rows` and `columns` pair what is in them.
4. `equations` and `biases` state what the new code must make of its tensors, and `inverse` solves for the tensors.
5. `search` runs the new model on the solution, and tries other choices where a layer reads other values.

The result is a `conversion`, with one tree of `steps` for each new tensor. `classifying` sorts it into moves.
"""
