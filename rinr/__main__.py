from rinr.cli import main

main()
