"""Passes that make loops cheap, above all those of recurrent networks.

`hoisting` takes work out of a `while`, with the analysis in `counting`. `unrolled` does the like for steps
that the frontend has written out.
"""
