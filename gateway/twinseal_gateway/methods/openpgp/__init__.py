"""OpenPGP through GnuPG, for correspondents who do not run Twinseal."""
