"""A private certificate authority, and one certificate from it for the loopback address."""

import subprocess
from pathlib import Path
from typing import NamedTuple


class Certificates(NamedTuple):
    authority: Path
    certificate: Path
    key: Path
    # Java wants both in one file.
    key_and_certificate: Path


def make_certificates(directory):
    directory.mkdir(parents=True, exist_ok=True)

    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)

    (directory / "openssl.cnf").write_text(
        "[req]\ndistinguished_name = name\n[name]\n"
        "[authority]\nbasicConstraints = critical, CA:true\nkeyUsage = keyCertSign\n"
        "subjectKeyIdentifier = hash\n"
        "[server]\nsubjectAltName = IP:127.0.0.1, DNS:localhost\nauthorityKeyIdentifier = keyid\n"
    )
    new_key = "req -config openssl.cnf -newkey rsa:2048 -nodes"
    openssl(f"{new_key} -x509 -extensions authority -subj /CN=authority -keyout ca.key -out ca.pem")
    openssl(f"{new_key} -subj /CN=localhost -keyout server.key -out server.csr")
    openssl(
        "x509 -req -in server.csr -sha256 -CA ca.pem -CAkey ca.key -set_serial 1"
        " -extfile openssl.cnf -extensions server -out server.pem"
    )
    made = Certificates(*(directory / name for name in ("ca.pem", "server.pem", "server.key", "both.pem")))
    made.key_and_certificate.write_text(made.key.read_text() + made.certificate.read_text())
    return made


def redis_tls(certificates, port):
    """The lines of redis.conf that make `port` speak only TLS."""
    return {
        "port": 0,
        "tls-port": port,
        "tls-cert-file": certificates.certificate,
        "tls-key-file": certificates.key,
        "tls-ca-cert-file": certificates.authority,
        "tls-auth-clients": "no",
    }
