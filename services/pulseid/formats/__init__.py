"""Readers and writers of pulse lists, feature tables and recordings."""
