"""Every private name of PyTorch that the probe uses, and what differs between its versions.

Each is looked up when it is used. So a version that has dropped one loses only the check that
needs it.
"""

# ruff: noqa: F403

from .autograd import *
from .call_stacks import *
from .compiler import *
from .dispatcher import *
from .fsdp import *
from .futures import *
from .loaders import *
from .modules import *
from .process_groups import *
from .standard_library import *
from .tensors import *
from .versions import *
