"""`python -m texturegpu` is the `texturegpu` command."""

from texturegpu.cli import main

if __name__ == "__main__":
    main()
