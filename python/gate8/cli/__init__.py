"""The `gate8` command."""

from gate8.cli.arguments import main

__all__ = ["main"]
