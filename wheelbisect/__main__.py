from wheelbisect.cli.app import main

main()
