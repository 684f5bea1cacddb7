"""The primitives, by family. Each is one `Primitive` record; calling it binds it.

They are strict: operands agree in dtype, shape and place, axes are not negative, and parameters are
tuples of Python ints. Broadcasting, promotion and argument checks belong to `graphcell.tensor`.
"""
