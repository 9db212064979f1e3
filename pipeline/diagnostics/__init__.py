"""Installation checks and model inspection."""
