"""`python -m edgekit`, which is how torchrun starts it."""

from edgekit.cli.main import main

main()
