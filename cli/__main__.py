"""`python -m opsmith.cli`."""

from opsmith.cli import main

if __name__ == "__main__":
    main()
