"""Creating, upgrading and backing up a site's files."""
