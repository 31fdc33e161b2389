"""Serves sessions from a store that several servers share. It is loaded only for such a store.

A server has a `Seat` at each session that its clients use. The seat that holds the claim has a
`Term`, in which the backend works. Every other seat follows the log, and posts its clients'
requests as letters. The owner replies in notes, which travel in the log beside the updates.
"""
