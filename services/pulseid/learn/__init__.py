"""Keras networks, their training and their quantisation. Only this package imports TensorFlow."""
