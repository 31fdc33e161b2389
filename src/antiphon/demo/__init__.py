"""An agent that needs no model, and a tour of ACP v2 with it. Both use only the public API."""
