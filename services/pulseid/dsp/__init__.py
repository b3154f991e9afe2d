"""Signal processing: detection, deinterleaving, train features and time-frequency images."""
