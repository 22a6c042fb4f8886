"""Signal handling for commands that must stop the servers that they start."""

import signal


def install_interrupt_handlers() -> None:
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` sets SIG_IGN
