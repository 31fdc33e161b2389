"""The client's end of a connection: one API, in v2, for an agent of either version."""
