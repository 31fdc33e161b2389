"""ACP v1 as a dialect, translated at the edge of a connection. No I/O.

`antiphon.v1.down` presents a v2 agent to a v1 client, and `antiphon.v1.up` a v1 agent to a v2
client. The modules beside them each convert one subject, in both directions.
"""
