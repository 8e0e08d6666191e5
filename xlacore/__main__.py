from xlacore.cli import main

main(prog_name="xlacore")
