from graphwright.cli import main

main(prog_name="graphwright")
