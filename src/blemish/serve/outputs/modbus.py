"""Serve the PLC's registers over Modbus TCP."""

import asyncio
import threading
from collections.abc import Sequence

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from blemish.core.errors import BlemishError
from blemish.serve.auth import is_loopback
from blemish.serve.outputs.registers import HOLDING_COUNT, INPUT_COUNT, Registers

_READ_INPUTS = 4
_BIT_FUNCTIONS = (1, 2, 5, 15)
_IDLE_SECONDS = 300  # a PLC that lost power never closes its connection, and only so many may be open


class ModbusServer:
    """Answers any unit number, on a thread of its own. `address` is a port on loopback, or `HOST:PORT`."""

    def __init__(self, address: str, registers: Registers) -> None:
        host, _, port = address.rpartition(":")
        if not (port.isdecimal() and int(port) < 2**16):
            raise BlemishError(f"The Modbus address {address} has no port. Write 502, or 192.168.0.5:502.")
        self._registers, self.host = registers, host.strip("[]") or "127.0.0.1"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="Modbus", daemon=True)
        self._thread.start()
        try:
            self._server = asyncio.run_coroutine_threadsafe(self._listen(int(port)), self._loop).result()
        except RuntimeError as error:
            self._stop()
            raise BlemishError(f"Cannot listen for Modbus on {self.host}, port {port}. Choose another.") from error
        self.port: int = self._server.transport.sockets[0].getsockname()[1]  # type: ignore[attr-defined]

    def describe(self) -> str:
        """Return a line for the console."""
        caution = (
            "" if is_loopback(self.host) else " It has no password: whoever reaches it can trigger and change over."
        )
        return f"Modbus TCP is on {self.host}, port {self.port}.{caution}"

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
        self._stop()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self, port: int) -> ModbusTcpServer:
        coils, bits = ([SimData(0, values=False, datatype=DataType.BITS)] for _ in range(2))  # pymodbus wants some
        holding, inputs = ([SimData(0, count, 0, DataType.REGISTERS)] for count in (HOLDING_COUNT, INPUT_COUNT))
        device = SimDevice(0, (coils, bits, holding, inputs), action=self._access)
        server = ModbusTcpServer(device, address=(self.host, port), max_silence=_IDLE_SECONDS)
        await server.serve_forever(background=True)
        return server

    async def _access(
        self, function: int, _start: int, address: int, _count: int, stored: list[int], written: Sequence[int] | None
    ) -> ExcCodes | None:
        """Run before each read or write of a block of registers, `stored`."""
        if function in _BIT_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if function == _READ_INPUTS:
            stored[:INPUT_COUNT] = map(int, self._registers.read())
        elif written:
            stored[address : address + len(written)] = written
            self._registers.write(stored[:HOLDING_COUNT])
        return None
