"""The tracker, which runs beside the MTA and reports its log and its queue."""
