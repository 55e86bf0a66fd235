"""Where the registry that ships with opsmith lies, and its files' names."""

from pathlib import Path

# Not resolved: in an editable install the package is a tree of links.
BUNDLED_REGISTRY = Path(__file__).parents[2] / "ops_registry"

GROUPS = "groups.json"
RAW_OPS = "raw_ops.json"
PROSE = "api_defs"
MESSAGES = "messages.pb"
