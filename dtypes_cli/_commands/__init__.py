"""A module for each command, or pair of commands. `_app` imports only the one that runs."""
