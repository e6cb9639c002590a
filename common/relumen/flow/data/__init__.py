"""4D flow references, and their discovery."""
