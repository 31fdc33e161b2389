"""Tools for testing agents, clients and stores."""
