"""The Python interface, which `import pulseid` exposes and the command line calls."""
