"""Enrolment, look-up, rotation and revocation of keys."""
