import os

# Read when graphcell is imported: every graph that a test compiles is verified between passes.
os.environ.setdefault("GRAPHCELL_VERIFY", "1")
