from support.programs import skip_or_fail
from twinseal_sandbox.servers.postgres import has_postgres, start_postgres


def run_postgres():
    return start_postgres() if has_postgres() else skip_or_fail("PostgreSQL")
