from tilewright.cli import main

main(prog_name="tilewright")
