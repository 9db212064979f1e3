"""Result tables and the HTML report."""
