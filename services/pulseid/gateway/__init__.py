"""The REST gateway and the operator's console."""
