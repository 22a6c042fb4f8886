"""A server and two clients on a LAN, as in the paper, monitored by Prometheus."""
