"""How much memory a framework may take, and on which cards. Pure."""
