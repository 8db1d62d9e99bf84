"""PTX as a language: its syntax, types, number formats and names. Nothing here runs it."""
