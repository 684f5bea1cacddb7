"""Attention, as users write it, without its matrix of scores.

`recognition` finds it in a graph, forward and backward. `lowering` turns each node that it makes into one
`kernel.Attention`, and `masking` proves when that may leave out masked keys. `cpu` writes the code.
"""
