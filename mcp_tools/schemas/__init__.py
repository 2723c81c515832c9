"""JSON Schema, as tools use it: reading, repairing against it, and showing it."""

from mcp_tools.schemas.normalize import SchemaError, compile_schema, normalize
from mcp_tools.schemas.portable import portable
from mcp_tools.schemas.shape import Shape, signature

__all__ = ["SchemaError", "Shape", "compile_schema", "normalize", "portable", "signature"]
