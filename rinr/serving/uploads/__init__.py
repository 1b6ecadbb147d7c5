"""The check that each uploaded file gets before the model sees its message, and previews of files."""

from rinr.serving.uploads.examined import Examined
from rinr.serving.uploads.images import picture
from rinr.serving.uploads.isolation import examine
from rinr.serving.uploads.tables import table_preview

__all__ = ["Examined", "examine", "picture", "table_preview"]
