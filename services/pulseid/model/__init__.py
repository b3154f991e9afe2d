"""The model file, and the 16-bit networks that it holds."""
