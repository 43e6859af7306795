"""The `tombola` command of the wheel. It tells the program where this machine keeps what the wheel's own libraries
cannot know of, and then becomes the program."""

import os
import sys
from pathlib import Path

CERTIFICATE_SETTINGS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# The wheel's libcurl knows only the place that the machine which built it used.
CERTIFICATE_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat, Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
)


def main() -> None:
    settings = dict(os.environ)
    bundle = next(filter(os.path.isfile, CERTIFICATE_BUNDLES), None)
    if bundle and not any(map(settings.get, CERTIFICATE_SETTINGS)):
        settings["SSL_CERT_FILE"] = bundle

    # NVIDIA's wheels, which PyTorch also installs, are on no search path.
    cublas = [str(path.parent) for site in sys.path for path in Path(site).glob("nvidia/*/lib/libcublasLt.so.*")]
    if cublas:
        settings["LD_LIBRARY_PATH"] = ":".join(filter(None, [settings.get("LD_LIBRARY_PATH"), *cublas]))

    program = Path(__file__).with_name("tombola")
    os.execve(program, [str(program), *sys.argv[1:]], settings)
