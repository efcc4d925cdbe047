"""The `polyad` command. It imports the library only once it has work, so that help is quick."""
