from fleeting.app.cli.main import main

main()
