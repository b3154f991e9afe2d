"""Stubs that proto/generate.py writes from proto/pulseid/wire/v1."""
