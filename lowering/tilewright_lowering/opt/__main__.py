from tilewright_lowering.opt import main

main(prog_name="tilewright-opt")
