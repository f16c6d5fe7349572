"""The tensor library that frontends write in. It knows no source format.

The general functions are exported here. Families live in modules of their own: `nn`, `windows`, `control`.
"""

from opweave.ops.elementwise import *  # noqa: F403
from opweave.ops.indexing import *  # noqa: F403
from opweave.ops.linalg import *  # noqa: F403
from opweave.ops.reductions import *  # noqa: F403
from opweave.ops.shapes import *  # noqa: F403
from opweave.ops.sizes import *  # noqa: F403
