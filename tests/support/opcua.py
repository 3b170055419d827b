"""An OPC UA server: asyncua on a thread of its own, with the limits of a small PLC where a test asks."""

import asyncio
import hashlib
import ssl
import subprocess
import threading
from datetime import UTC, datetime

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.ua.uaerrors import UaStatusCodeError

from .agent import Agent, table
from .links import file_sink, written
from .rig import HOST, PATIENCE_S, free_port
from .rows import values_of

PLANT = "urn:example:plant"
_LIMITS = "Server_ServerCapabilities_OperationLimits_"


def node(name):
    return f"nsu={PLANT};s={name}"


def reading(value, ms=None, status="Good"):
    """A value with a time or a status of its own."""
    at = None if ms is None else datetime.fromtimestamp(ms / 1000, UTC)
    return ua.DataValue(ua.Variant(value), ua.StatusCode(getattr(ua.StatusCodes, status)), SourceTimestamp=at)


def self_signed(rig, name):
    """Gives the paths of a certificate and its RSA key, both in PEM."""
    certificate, key = rig.dir / f"{name}.pem", rig.dir / f"{name}-key.pem"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name}".split()
    command += ["-addext", f"subjectAltName=URI:urn:example:{name}", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def fingerprint(certificate):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).hexdigest()


def start_agent(rig, *sources, streams=("line",)):
    return Agent(rig, *sources, file_sink(list(streams))).start()


def wait_row(agent, expected, stream="line"):
    """Waits until the latest row has these values, its time, and otherwise only nulls."""

    def latest():
        row = [{}, *values_of(written(agent), stream)][-1]
        return {name: value for name, value in row.items() if name != "ts" and value is not None}

    agent.wait_for(lambda: latest() == expected, lambda: f"{expected!r:.300}, and got {latest()!r:.300}")


class OpcUaServer:
    """Serves `values` as variables in the namespace PLANT.

    With `secure` it offers every policy, and lists in `clients` the certificates that it is shown.
    `passwords` are those of its only users. `operations` is the most that it takes in one request, and
    `items` the most in one subscription.
    """

    def __init__(self, rig, values, secure=False, passwords=None, operations=None, items=None):
        self.port = free_port()
        self.url = f"opc.tcp://{HOST}:{self.port}"
        self.values, self.clients, self.refused_requests = dict(values), [], 0
        self.trusts_clients = True
        self._passwords, self._operations, self._items = passwords, operations, items
        self._identity = self_signed(rig, "plc") if secure else None
        self.fingerprint = fingerprint(self._identity[0]) if secure else None
        self._server = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        rig.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        rig.callback(self.stop)
        self.start()

    def source(self, name="line", nodes=None, **keys):
        """A source's table, with a field for each of `nodes`, or else for each value."""
        fields = {field: {"node": node(field)} for field in (self.values if nodes is None else nodes)}
        usual = {"type": "opcua", "url": self.url, "security": "none", "every": "100ms", "fields": fields}
        return table(f"source.{name}", **(usual | keys))

    def start(self, namespaces=(PLANT,)):
        self._run(self._start(namespaces))

    def stop(self):
        if self._server:
            self._run(self._stop())
        self._server = None

    def set(self, *steps, **values):
        """Writes each dict of `steps` and then `values`, all between two messages. A new name adds a node."""
        self._run(self._set(*steps, values))

    def delete(self, name):
        self._run(self._server.delete_nodes([self._nodes.pop(name)]))
        del self.values[name]

    def sessions(self):
        return len(self._server.iserver._external_sessions)

    def subscriptions(self):
        return list(self._server.iserver.subscription_service.subscriptions.values())

    def skip_a_message(self):
        for subscription in self.subscriptions():
            subscription._notification_seq += 1

    def get_user(self, _server, username=None, password=None, certificate=None):
        """asyncua asks this at each login."""
        is_known = self._passwords is None or (username, password) in self._passwords.items()
        return User(role=UserRole.User) if is_known else None

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(2 * PATIENCE_S)

    async def _start(self, namespaces):
        server = self._server = Server(user_manager=self)
        await server.init()
        server.set_endpoint(self.url)
        if self._identity:
            await server.load_certificate(self._identity[0])
            await server.load_private_key(self._identity[1])
            server.set_certificate_validator(self._check_client)
        else:
            server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        for uri in namespaces:
            await server.register_namespace(uri)
        self._index, self._nodes, self._folder = await server.get_namespace_index(PLANT), {}, None
        await self._set(dict(self.values))
        await self._impose_limits()
        await server.start()

    async def _stop(self):
        await self._server.stop()
        # asyncua leaves the timers of open sessions running.
        timers = asyncio.all_tasks() - {asyncio.current_task()}
        for timer in timers:
            timer.cancel()
        await asyncio.gather(*timers, return_exceptions=True)

    async def _check_client(self, certificate, description):
        self.clients.append((certificate, description.ApplicationUri))
        if not self.trusts_clients:
            raise UaStatusCodeError(ua.StatusCodes.BadCertificateUntrusted)

    async def _set(self, *steps):
        for name, value in (pair for step in steps for pair in step.items()):
            self.values[name] = value
            if name not in self._nodes:
                await self._add(name)
            data = value if isinstance(value, ua.DataValue) else ua.DataValue(value)
            await self._server.write_attribute_value(self._nodes[name].nodeid, data)

    async def _add(self, name):
        # asyncua slows down badly with many nodes in one folder.
        if len(self._nodes) % 50 == 0:
            label = f"Line{len(self._nodes) // 50 + 1}"
            self._folder = await self._server.nodes.objects.add_folder(ua.NodeId(label, self._index), label)
        value = self.values[name]
        first = value.Value if isinstance(value, ua.DataValue) else value
        self._nodes[name] = await self._folder.add_variable(ua.NodeId(name, self._index), name, first)

    async def _impose_limits(self):
        if self._operations:
            for limit in ("MaxMonitoredItemsPerCall", "MaxNodesPerRead"):
                stated = ua.DataValue(ua.Variant(self._operations, ua.VariantType.UInt32))
                limit_node = ua.NodeId(getattr(ua.ObjectIds, _LIMITS + limit))
                await self._server.write_attribute_value(limit_node, stated)
        service = self._server.iserver.subscription_service
        create = service.create_monitored_items

        async def create_within_limits(params, *others, **keys):
            asked = params.ItemsToCreate
            if len(asked) > (self._operations or len(asked)):
                self.refused_requests += 1
                raise UaStatusCodeError(ua.StatusCodes.BadTooManyOperations)
            held = service.subscriptions[params.SubscriptionId].monitored_item_srv._monitored_items
            room = self._items - len(held) if self._items else len(asked)
            params.ItemsToCreate = asked[:room]
            full = ua.MonitoredItemCreateResult(ua.StatusCode(ua.StatusCodes.BadTooManyMonitoredItems))
            return await create(params, *others, **keys) + [full] * len(asked[room:])

        service.create_monitored_items = create_within_limits
