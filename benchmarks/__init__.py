"""Antiphon and the official SDKs on the same workloads. See docs/performance.md."""
