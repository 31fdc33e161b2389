"""One JSON-RPC peer for both roles: ids, order, cancellation and closing."""
