"""The agent's end of any number of connections: negotiation, storage, replay and fan-out."""
