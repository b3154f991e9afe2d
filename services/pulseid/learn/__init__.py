"""Keras networks, their training and their quantisation. Only this package imports TensorFlow."""

import os

# TensorFlow reads this when it is imported. Its start-up notices would bury the progress bar.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Its notice about oneDNN ignores that level, and these small networks train as fast without.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
