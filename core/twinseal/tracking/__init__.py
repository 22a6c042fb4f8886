"""Mail tracking: the events that gateways and mail servers report, and the stories made of them."""
