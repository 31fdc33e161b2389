"""Generates `antiphon.protocol`'s types from the schemas in the pinned npm package."""
