"""A pymodbus server, on a thread of the test."""

import asyncio
import threading

from pymodbus import FramerType
from pymodbus.datastore import ModbusServerContext
from pymodbus.datastore.context import ModbusBaseSlaveContext
from pymodbus.pdu import ExceptionResponse
from pymodbus.server import ModbusSerialServer, ModbusTcpServer

from .rig import HOST, PATIENCE_S, free_port, wait_for


class Unit(ModbusBaseSlaveContext):
    """Four dicts from wire address to value, which a test may change. A hole gives exception 2."""

    def __init__(self):
        self.coils, self.discrete, self.holding, self.input = {}, {}, {}, {}
        self.requests, self.writes = [], []

    def getValues(self, function, address, count=1):
        self.requests.append((function, address, count))
        table = dict(self._table(function))
        try:
            return [table[at] for at in range(address, address + count)]
        except KeyError:
            return ExceptionResponse.ILLEGAL_ADDRESS

    def setValues(self, function, address, values):
        table = self._table(function)
        addresses = range(address, address + len(values))
        if not all(at in table for at in addresses):
            return ExceptionResponse.ILLEGAL_ADDRESS
        self.writes.append((function, address, list(values)))
        return table.update(zip(addresses, values, strict=True))

    def _table(self, function):
        others = {2: self.discrete, 4: self.input}
        return self.coils if function in (1, 5, 15) else others.get(function, self.holding)


class ModbusServer:
    """Serves `units` over TCP, RTU over TCP (`rtu=True`) or a serial port. Other units stay silent."""

    def __init__(self, rig, units=(1,), rtu=False, serial_port=None):
        self.units = {number: Unit() for number in units}
        self._serial_port, self._server = serial_port, None
        self._framer = FramerType.RTU if rtu or serial_port else FramerType.SOCKET
        self.port = free_port()
        self.url = f"{'rtu+tcp' if rtu else 'tcp'}://{HOST}:{self.port}"
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        rig.callback(self._loop.close)
        rig.callback(thread.join)
        rig.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        rig.callback(self.stop)
        self.start()

    def start(self):
        self._run(self._listen())

    def stop(self):
        if self._server:
            self._run(self._server.shutdown())
            self._server = None

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE_S)

    async def _listen(self):
        context = ModbusServerContext(self.units, single=False)
        options = {"framer": self._framer, "ignore_missing_slaves": True}
        if self._serial_port:
            self._server = ModbusSerialServer(context, port=str(self._serial_port), **options)
        else:
            self._server = ModbusTcpServer(context, address=(HOST, self.port), **options)
        assert await self._server.listen(), "pymodbus cannot listen"


def serial_pair(rig):
    ends = rig.dir / "agent-tty", rig.dir / "device-tty"
    process = rig.spawn("socat", ["socat", *(f"pty,raw,echo=0,link={end}" for end in ends)])
    wait_for(lambda: all(end.exists() for end in ends), "socat's ports")
    return process, *ends
