"""The one lock of the compiler. It is held around every use of LLVM and of the caches of code."""

import concurrent.futures.thread  # noqa: F401  (see below)
import os
import threading

compiler_lock = threading.RLock()

# A fork waits for it, so that no child inherits LLVM in the middle of a call. A fork takes locks in the
# reverse order of their registration, and whoever holds this one needs ThreadPoolExecutor's, imported above.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )
