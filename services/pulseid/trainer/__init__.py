"""The trainer: stores results and labels, retrains, gates and publishes."""
