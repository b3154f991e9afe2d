"""The compose files and the Dockerfile, as data."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEMO = ("docker-compose.yml",)
SITE = (*DEMO, "deploy/site.yml")
EDGE = ("deploy/edge.yml",)
TOLD = "The stranger was unknown, labelled, learnt and recognised."


def written(name):
    """One compose file, as it stands."""
    return yaml.safe_load((ROOT / name).read_text())


def compose_command():
    """Compose, standing alone or as Docker's plugin; None where there is neither."""
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True)
            if version.returncode == 0 and not version.stdout.startswith(b"1."):
                return command
    return None


def resolved(names, **settings):
    """The files as Compose merges them, given only these settings. It needs no engine."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PULSEID", "COMPOSE"))}
    files = [f"--file={ROOT / name}" for name in names]
    options = [f"--env-file={os.devnull}", "--profile=*", "config", "--format=json"]
    text = subprocess.check_output(
        [*compose_command(), *files, *options], env=environment | settings, text=True
    )
    return json.loads(text.replace("$$", "$"))


def stages():
    """Each stage's (instruction, argument) pairs, after those of the stages that it is built on."""
    found, current = {}, []
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines():
        instruction, _, argument = line.partition(" ")
        if instruction == "FROM":
            parent, name = argument.split(" AS ")
            current = found[name] = list(found.get(parent, ()))
        elif instruction.isupper():
            current.append((instruction, argument))
    return found


def arguments(target, instruction):
    return [argument for name, argument in stages()[target] if name == instruction]
