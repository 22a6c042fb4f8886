from alembic import context

from twinseal_keyserver.tracking.schema import version

context.configure(connection=context.config.attributes["connection"], version_table=version.name)
context.run_migrations()
