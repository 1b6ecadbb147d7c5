"""Read logged conversations, whatever program wrote them.

finding, archives   which files there are
json_stream         a file's records, one at a time, around any damage
reading             which format they are in; then one module a format
injected            what a person typed, and what their program put around it
transcript          messages, with each call joined to its result
"""

from tasks_harbor.logs.log_file import LogReader
from tasks_harbor.logs.reading import holds_logs, read_logs
from tasks_harbor.logs.skipped import Skipped

__all__ = ["LogReader", "Skipped", "holds_logs", "read_logs"]
