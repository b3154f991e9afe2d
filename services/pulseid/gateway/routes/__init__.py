"""The REST API, one module a topic. Docstrings of routes are the OpenAPI description."""
