"""`python -m cogstream.tools` is the `cogstream` command."""

from cogstream.tools.cli import main

if __name__ == "__main__":
    main()
