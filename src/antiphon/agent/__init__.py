"""The host's backend for an author's own handlers."""
