"""One `Runner` implementation per inference runtime."""
