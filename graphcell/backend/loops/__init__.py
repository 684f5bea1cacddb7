"""The loop form that every target compiles: index arithmetic, expressions for one element, and kernels."""
