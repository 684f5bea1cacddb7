import os
from pathlib import Path

# Read when graphcell is imported: every graph that a test compiles is verified between passes.
os.environ.setdefault("GRAPHCELL_VERIFY", "1")
# Never the user's own cache.
os.environ["GRAPHCELL_CACHE_DIR"] = str(Path(__file__).parent.parent / "build" / "test-cache")
