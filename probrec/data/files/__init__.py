"""Reading interactions from files."""

from probrec.data.files.reader import read

__all__ = ["read"]
