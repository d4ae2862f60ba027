"""Importing this stops a script that would test another Lightning than the one in use.

The package `lightning` holds its own copy of `pytorch_lightning`, and installs any version of that.
"""

from importlib import metadata

if any(metadata.distributions(name="lightning")):
    used, tested = metadata.version("lightning"), metadata.version("pytorch-lightning")
    if used != tested:
        raise SystemExit(f"lightning is at {used}, but this would test pytorch-lightning {tested}")
