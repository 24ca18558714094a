from gpux_tui.cli import main

main()
