"""Policies, trust and logins of the OPC UA source, against asyncua."""

import stat

from asyncua import ua
from asyncua.common.connection import SecureConnection
from cryptography.hazmat.primitives.serialization import Encoding

from support import weir
from support.links import link, wait_error, written
from support.opcua import OpcUaServer, fingerprint, self_signed, start_agent, wait_row

POLICIES = ["Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"]
PASSWORD = "correct horse ü"
# RSA is slow in an unoptimised build under emulation.
PATIENT = {"timeout": "60s"}


def login(rig, password=PASSWORD):
    (rig.dir / "password").write_text(f"{password}\n")
    return {"username": "operator", "password_file": "password"} | PATIENT


def test_every_policy_and_mode_works_with_a_login_and_one_private_key(rig):
    # The array takes several chunks.
    values = {"speed": 1.5, "wave": list(range(3000))}
    plc = OpcUaServer(rig, values, secure=True, passwords={"operator": PASSWORD})
    ways = {"plain": {"security": "none"}}
    for policy in POLICIES:
        for mode in ("sign", "sign_and_encrypt"):
            ways[f"{policy}_{mode}"] = {"security": policy, "security_mode": mode}
    trust = login(rig) | {"server_fingerprint": plc.fingerprint}
    agent = start_agent(
        rig, *(plc.source(name, **keys, **trust) for name, keys in ways.items()), streams=ways
    )
    for name in ways:
        wait_row(agent, values, name)
    assert stat.S_IMODE((agent.state_dir / "opcua-client.key").stat().st_mode) == 0o600
    shown = {(certificate.public_bytes(Encoding.DER), uri) for certificate, uri in plc.clients}
    assert shown == {((agent.state_dir / "opcua-client.der").read_bytes(), "urn:weir:gw")}
    assert "horse" not in agent.log() + str(agent.status()) + agent.command("check").stdout


def test_only_the_config_makes_a_server_trusted_and_each_refusal_says_what_to_do(rig):
    plc = OpcUaServer(rig, {"speed": 1}, secure=True, passwords={"operator": PASSWORD})
    certificate, key = self_signed(rig, "gateway")
    secure = {"security": POLICIES[0], "cert_file": certificate, "key_file": key} | login(rig, "wrong")
    another = {"server_fingerprint": fingerprint(certificate)}
    agent = start_agent(
        rig,
        plc.source("unpinned", **secure),
        plc.source("mistaken", **secure, **another),
        plc.source("plain", **login(rig, "wrong"), **another),
        streams=["unpinned", "mistaken", "plain"],
    )
    assert "no server is trusted" in agent.command("check").stderr
    for name in ("unpinned", "mistaken", "plain"):
        wait_error(agent, name, f'write server_fingerprint = "{plc.fingerprint}"')
    assert (plc.clients, written(agent)) == ([], [])
    agent.stop()

    plc.trusts_clients = False
    agent = start_agent(rig, plc.source(**secure, server_fingerprint=[*another.values(), plc.fingerprint]))
    wait_error(agent, "line", f"the server must trust the certificate {certificate}")
    plc.trusts_clients = True
    wait_error(agent, "line", "check `username` and the password")
    login(rig)
    wait_row(agent, {"speed": 1})
    assert link(agent, "line")["health"]["state"] == "up"
    assert {uri for _, uri in plc.clients} == {"urn:example:gateway"}


def test_the_channels_keys_are_renewed_with_no_break(rig, monkeypatch):
    renewals = []
    open_channel = SecureConnection.open

    def open_briefly(connection, params, server):
        params.RequestedLifetime = 4000
        if params.RequestType == ua.SecurityTokenRequestType.Renew:
            renewals.append(params.ClientNonce)
        return open_channel(connection, params, server)

    monkeypatch.setattr(SecureConnection, "open", open_briefly)
    plc = OpcUaServer(rig, {"speed": 1}, secure=True)
    certificate, key = self_signed(rig, "gateway")
    secure = {"security": POLICIES[0], "cert_file": certificate, "key_file": key} | PATIENT
    agent = start_agent(rig, plc.source(**secure, server_fingerprint=plc.fingerprint))
    wait_row(agent, {"speed": 1})
    agent.wait_for(lambda: len(set(renewals)) >= 2, "two renewals")
    plc.set(speed=2)
    wait_row(agent, {"speed": 2})
    assert len(plc.clients) == 1


def test_a_policy_that_the_server_lacks_is_never_replaced_by_a_weaker_one(rig):
    plc = OpcUaServer(rig, {"speed": 1})
    certificate, key = self_signed(rig, "gateway")
    agent = start_agent(rig, plc.source(security=POLICIES[0], cert_file=certificate, key_file=key))
    wait_error(agent, "line", "does not offer this `security`; it has: none")
    assert plc.sessions() == 0


def test_probe_shows_the_fingerprint_and_browses_once_it_is_given(rig):
    plc = OpcUaServer(rig, {"speed": 1}, secure=True)
    certificate, key = self_signed(rig, "laptop")
    command = ["probe", plc.url, "--security", POLICIES[2], "--cert-file", certificate, "--key-file", key]
    refused = weir(*command, status=1)
    assert f'server_fingerprint = "{plc.fingerprint}"' in refused.stderr
    assert "security: Basic256Sha256 (sign_and_encrypt)" in refused.stderr
    assert "Line1_speed" in weir(*command, "--server-fingerprint", plc.fingerprint).stdout
