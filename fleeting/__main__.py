from fleeting.app.cli import main

main()
