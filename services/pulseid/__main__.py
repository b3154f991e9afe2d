"""`python -m pulseid` is the `pulseid` command."""

from pulseid.cli.main import main

if __name__ == "__main__":
    main()
