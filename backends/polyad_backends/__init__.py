"""polyad's backends: a module for each array library, imported only when it is used."""
