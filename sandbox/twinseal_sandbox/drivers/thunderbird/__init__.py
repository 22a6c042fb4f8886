"""Automation of Thunderbird through Marionette."""
