"""The `pulseid` command. Each subcommand is a module with a Typer `app`, imported when it runs."""

import os
import sys
from importlib import import_module

COMMANDS = {
    "identify": "Name the emitters in pulse lists, feature tables or recordings.",
    "enroll": "Teach a new emitter from a few pulses, with no training.",
    "train": "Train a model on labelled pulses, features or I/Q.",
    "evaluate": "Score a model on labelled data.",
    "inspect": "Say what a file holds, and what was assumed in reading it.",
    "simulate": "Write pulse lists, feature tables and recordings of invented emitters.",
    "demo": "Start the system and watch it learn a new emitter.",
    "up": "Run the whole system on this machine.",
    "models": "List, publish, promote and roll back model versions.",
    "gallery": "List, rename and remove enrolled emitters.",
    "results": "List, export, correct and follow what the system has heard.",
    "candidates": "List and label unknown emitters.",
    "retrain": "Start, follow and cancel retraining.",
    "edges": "Show, pin and test edges.",
    "site": "Issue credentials; back up and restore the data folder.",
    "edge": "Run the edge daemon.",
    "registry": "Run the model registry.",
    "trainer": "Run the trainer.",
    "gateway": "Run the REST gateway and the console.",
}
