"""Python runs this as it starts. It arms the probe, and then leaves the module path as it was.

Any Python may run it, so it keeps to what all of them understand.
"""

import os
import sys

try:
    import rankle_probe

    rankle_probe.arm()
except Exception:  # a Python that is too old for the probe, which Rankle learns from its silence
    pass

folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != folder]

# This file has stood in front of the user's own, which must still run.
this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = this_module
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
