"""The command as a process of its own."""

from entire.cli import main

if __name__ == "__main__":
    main()
