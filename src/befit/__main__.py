from befit.cli import main

main()
