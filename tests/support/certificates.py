"""A throwaway certificate authority, through the openssl command."""

import ssl
import subprocess

from .rig import HOST

_NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


class Authority:
    def __init__(self, rig, name="ca"):
        self.dir, self.name, self.cert = rig.dir, name, rig.dir / f"{name}.pem"
        self._openssl(f"req -x509 {_NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.pem")

    def _openssl(self, arguments, clock=None):
        shift = ["faketime", "-f", clock] if clock else []
        subprocess.run([*shift, "openssl", *arguments.split()], cwd=self.dir, check=True, capture_output=True)

    def issue(self, name, extensions=f"subjectAltName=IP:{HOST}", clock=None, digest="sha256"):
        """Gives the paths of a certificate for 30 days from `clock`, and of its key."""
        (self.dir / f"{name}.ext").write_text(extensions or "")
        self._openssl(f"req {_NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.csr")
        signer = f"-CA {self.name}.pem -CAkey {self.name}.key -{digest}"
        signer += f" -extfile {name}.ext" if extensions else ""
        self._openssl(f"x509 -req -in {name}.csr {signer} -out {name}.pem", clock)
        return self.dir / f"{name}.pem", self.dir / f"{name}.key"

    def server_context(self, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue("server", **options))
        return context
