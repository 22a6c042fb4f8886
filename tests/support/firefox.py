"""Firefox, driven through Marionette."""

import json
import socket
import subprocess
from contextlib import contextmanager

from support.programs import require_program
from twinseal_sandbox.programs import allocate_endpoint

_START_TIMEOUT_SECONDS = 120


@contextmanager
def launch_firefox(directory, preferences):
    """Yield a Marionette client. Downloads go to `directory`."""
    from marionette_driver.marionette import Marionette

    program, port = require_program("firefox-esr", "firefox"), allocate_endpoint().port
    (profile := directory / "profile").mkdir()
    # Firefox connects to loopback directly. All else goes to this proxy, which never listens.
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        preferences = preferences | {
            "marionette.port": port,
            "browser.download.dir": str(directory),
            "browser.download.folderList": 2,
            "network.proxy.type": 1,
            "network.proxy.socks": "127.0.0.1",
            "network.proxy.socks_port": proxy.getsockname()[1],
            "network.proxy.socks5_remote_dns": True,
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
            "network.captive-portal-service.enabled": False,
            "network.connectivity-service.enabled": False,
            "network.dns.disabled": True,
            "dom.ipc.processPrelaunch.enabled": False,
        }
        (profile / "user.js").write_text(
            "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in preferences.items())
        )
        command = [program, "--headless", "--marionette", "--profile", profile]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                client = Marionette("127.0.0.1", port=port)
                client.raise_for_port(timeout=_START_TIMEOUT_SECONDS)
                client.start_session({"acceptInsecureCerts": True})
                yield client
                client.delete_session()
            finally:
                process.terminate()
