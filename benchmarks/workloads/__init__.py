"""Every module here is loaded, and each of its `@workload` functions can be named on the command line.

Import a peer inside the function that needs it, so that a fresh process holds only what it measures.
"""
