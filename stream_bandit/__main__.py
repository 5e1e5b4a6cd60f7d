from stream_bandit.cli.main import main

main()
