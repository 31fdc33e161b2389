"""The Agent Client Protocol (ACP) v2 for Python, with v1 beside it."""

__version__ = "0.1.0"
