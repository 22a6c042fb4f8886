"""The programs that Twinseal is compared with."""
