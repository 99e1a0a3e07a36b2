from guardtrace.cli import main

main()
