"""The model registry: immutable versions and the `live` alias."""
