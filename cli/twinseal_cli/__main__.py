from twinseal_cli.main import run

run()
