"""ACP's types and methods, and how its messages are read and written. No I/O.

The types are in `antiphon.protocol.v2` and `antiphon.protocol.v1`, each built on first import.
`antiphon.protocol.unstable` holds what the unstable schema adds to v2.
"""
