"""Automation of Thunderbird and Chromium."""
