"""Agents and a client on the official Python SDK."""
