"""The `tile` dialect: its ops, types and effects, the layout algebra and the target table.

Importing this package loads no MLIR; its modules do so where they need it. Only the names below are public.
"""

from tilewright_dialect.errors import CompileError

__all__ = ["CompileError"]
