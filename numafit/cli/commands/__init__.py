"""One module per command, holding a function `command` or a Typer `app` of subcommands."""
