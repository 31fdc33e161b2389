"""An agent and a client on Antiphon."""
