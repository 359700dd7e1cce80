"""`python -m router` is the `opstream` command."""

from router.cli import main

if __name__ == "__main__":
    main(prog_name="opstream")
