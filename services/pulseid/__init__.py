"""Passive recognition of radar and other pulsed emitters."""
