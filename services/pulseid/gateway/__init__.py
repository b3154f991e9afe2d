"""The REST gateway and the console. It keeps no state: each call goes on to another service."""
