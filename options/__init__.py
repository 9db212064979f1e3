"""Options, each declared once for the Python API and the CLI. They import no third-party package."""
