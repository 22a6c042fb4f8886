"""A site's configuration: creation, upgrade, backup and checks."""
