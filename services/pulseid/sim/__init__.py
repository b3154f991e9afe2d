"""Seeded simulation of invented emitters."""
