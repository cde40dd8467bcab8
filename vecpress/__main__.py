from vecpress.cli import main

main()
