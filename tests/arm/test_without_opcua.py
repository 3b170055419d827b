"""A build without the feature `opcua`, such as those for the 32-bit boards here, says how to get it."""

from support import HOST, Agent, free_port, table, weir

REMEDY = "cargo build --release --features opcua"


def test_check_and_probe_name_the_feature(rig):
    url = f"opc.tcp://{HOST}:{free_port()}"
    source = table("source.line", type="opcua", url=url, security="none", fields={"a": {"node": "i=1"}})
    assert REMEDY in Agent(rig, source).command("check", status=2).stderr
    assert REMEDY in weir("probe", url, status=2).stderr
