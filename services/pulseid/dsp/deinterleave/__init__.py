"""Sorting interleaved pulses into trains. `dsp.tracker` is the way in."""
