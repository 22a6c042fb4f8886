from pathlib import Path

import click

from twinseal_cli.services import add_certificate_options, site_option
from twinseal_deploy.site.init import ProvidedCertificate
from twinseal_deploy.tls.renewal import install_certificate, renew_private_certificate


@click.command("renew")
@site_option
@add_certificate_options
def command(site_directory: Path, own_certificate: ProvidedCertificate | None) -> None:
    """Issue a new TLS certificate from the site's private CA, or copy in the one given."""
    if own_certificate and install_certificate(site_directory, own_certificate):
        click.echo(
            "The private CA is gone. Restart every service, and hand out policies.json again."
        )
        return
    if not own_certificate:
        renew_private_certificate(site_directory)
    click.echo("Replaced tls.crt and tls.key. Reload the key server and the mail server.")
