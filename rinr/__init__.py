"""rinr: improve an agent's harness and its weights in turn, with honest evidence."""

from rinr_core.agent.tools import pure_tool
from rinr_core.errors import Fault

__all__ = ["Fault", "pure_tool"]
