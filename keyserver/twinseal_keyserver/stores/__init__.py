"""State that gateways share: access codes and OpenPGP keys."""
