//! Modbus TCP.
//!
//! tokio-modbus makes the requests and decodes the replies. It gives up at a frame with another
//! transaction id, starts its ids at 0 on each connection and trusts the length in a header. So it
//! talks to a pipe, and only the reply to its request is passed on from the socket.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio::try_join;
use tokio_modbus::client::{self, Client};
use tokio_modbus::slave::SlaveContext;
use tokio_modbus::{Request, Response, Slave};

use super::Fault;
use super::client::{Ask, trace};
use super::config::Bus;
use super::field::Table;
use super::request::{Operation, Write, WriteFunction};
use crate::link::net;

/// The longest frame that the standard allows.
pub const MAX_FRAME_BYTES: usize = 260;
/// The transaction id, the protocol id, the length and the unit.
pub const HEADER_BYTES: usize = 7;
/// The header's length counts from here.
pub const LENGTH_END: usize = 6;
const EXCEPTION_FLAG: u8 = 0x80;

/// What a bus keeps from one connection to the next.
#[derive(Default)]
pub struct Transactions {
    /// A gateway may hand a new connection the reply that it owed the last, so ids do not start again.
    next_id: u16,
    /// Frames that were passed over.
    pub strays: u64,
}

/// The reply that is awaited.
#[derive(Clone, Copy)]
pub struct Expected {
    pub id: u16,
    pub unit: u8,
    pub operation: Operation,
    pub is_lenient: bool,
}

pub struct Line {
    context: client::Context,
    wire: Wire,
}

struct Wire {
    pipe: DuplexStream,
    socket: TcpStream,
    input: Vec<u8>,
}

impl Line {
    pub fn new(socket: TcpStream) -> Line {
        let (pipe, far_end) = duplex(MAX_FRAME_BYTES);
        Line { context: client::tcp::attach(far_end), wire: Wire { pipe, socket, input: Vec::new() } }
    }

    /// The words that were read, or none for a write.
    pub async fn ask(&mut self, bus: &Bus, ids: &mut Transactions, ask: Ask) -> Result<Vec<u16>, Fault> {
        ask.check_deadline()?;
        self.context.set_slave(Slave(ask.unit));
        let call = async { self.context.call(request(ask.operation)).await.map_err(malformed) };
        let (response, ()) = try_join!(call, self.wire.relay(bus, ids, ask))?;
        let response = response.map_err(|exception| Fault::Exception(exception.into()))?;
        let Operation::Read(block) = ask.operation else { return Ok(Vec::new()) };
        match response {
            Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
                Ok(bits.into_iter().take(block.count.into()).map(u16::from).collect())
            }
            Response::ReadHoldingRegisters(words) | Response::ReadInputRegisters(words) => Ok(words),
            _ => unreachable!("only a reply to the function that was asked for is passed on"),
        }
    }
}

fn request(operation: Operation) -> Request<'static> {
    match operation {
        Operation::Read(block) => match block.table {
            Table::Coil => Request::ReadCoils(block.address, block.count),
            Table::Discrete => Request::ReadDiscreteInputs(block.address, block.count),
            Table::Holding => Request::ReadHoldingRegisters(block.address, block.count),
            Table::Input => Request::ReadInputRegisters(block.address, block.count),
        },
        Operation::Write(write @ Write { address, .. }) => match write.function {
            WriteFunction::Coil => Request::WriteSingleCoil(address, write.words() != [0]),
            WriteFunction::Register => Request::WriteSingleRegister(address, write.words()[0]),
            WriteFunction::Coils => Request::WriteMultipleCoils(address, vec![write.words() != [0]].into()),
            WriteFunction::Registers => {
                Request::WriteMultipleRegisters(address, write.words().to_vec().into())
            }
        },
    }
}

impl Wire {
    /// Carries one request from the pipe to the socket, and its reply back.
    async fn relay(&mut self, bus: &Bus, ids: &mut Transactions, ask: Ask) -> Result<(), Fault> {
        let mut request = vec![0; HEADER_BYTES + ask.operation.body().len()];
        self.pipe.read_exact(&mut request).await.map_err(malformed)?;
        let mut header = request[..HEADER_BYTES].to_vec();

        let expected =
            Expected { id: ids.next_id, unit: ask.unit, operation: ask.operation, is_lenient: bus.lenient };
        ids.next_id = ids.next_id.wrapping_add(1);
        request[..2].copy_from_slice(&expected.id.to_be_bytes());
        trace(bus, '>', &request);
        let deadline = Instant::now() + ask.patience;
        let written = timeout_at(deadline, self.socket.write_all(&request)).await;
        written.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|_| closed(bus))?;

        let outcome = self.receive(bus, ids, expected, deadline).await;
        // A lenient bus may pad its replies.
        if !matches!(outcome, Ok(Some(_))) || bus.lenient {
            self.input.clear();
        }
        let body = outcome?.ok_or(Fault::Timeout(ask.patience))?;
        header[4..LENGTH_END].copy_from_slice(&(1 + body.len() as u16).to_be_bytes());
        self.pipe.write_all(&[header, body].concat()).await.map_err(malformed)
    }

    /// The reply from its function code on, or `None` if nothing at all came in time.
    async fn receive(
        &mut self,
        bus: &Bus,
        ids: &mut Transactions,
        expected: Expected,
        deadline: Instant,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let mut stale_id = None;
        let ending = loop {
            match scan(&self.input, expected)? {
                Scan::Reply { body, length } => {
                    self.input.drain(..length);
                    return Ok(Some(body));
                }
                Scan::Stale { id, length } => {
                    self.input.drain(..length);
                    ids.strays += 1;
                    stale_id = Some(id);
                    continue;
                }
                Scan::Incomplete => {}
            }
            // A timeout does not fire while input keeps coming.
            if stale_id.is_some() && Instant::now() > deadline {
                break Ok(None);
            }
            let mut piece = [0; MAX_FRAME_BYTES];
            match timeout_at(deadline, self.socket.read(&mut piece)).await {
                Ok(Ok(count @ 1..)) => {
                    trace(bus, '<', &piece[..count]);
                    self.input.extend_from_slice(&piece[..count]);
                }
                Ok(_) => break Err(closed(bus)),
                Err(_) => break Ok(None),
            }
        };
        if !self.input.is_empty() {
            return Err(cut_short(&self.input, expected));
        }
        let Some(id) = stale_id else { return ending };
        let wanted = expected.id;
        Err(Fault::Mismatch(format!("the reply has transaction id {id}, and the request had {wanted}")))
    }
}

fn closed(bus: &Bus) -> Fault {
    Fault::Port(format!("lost {}: {}; does another client use the device?", bus.port, net::CLOSED))
}

fn malformed(error: impl std::fmt::Display) -> Fault {
    Fault::Mismatch(format!("the reply is malformed: {error}"))
}

const TRY_LENIENT: &str = "if the device is at fault, set lenient = true on the bus";

fn cut_short(input: &[u8], expected: Expected) -> Fault {
    let count = input.len();
    if matches!(scan(input, Expected { is_lenient: true, ..expected }), Ok(Scan::Reply { .. })) {
        Fault::Mismatch(format!("the reply's header promises more than its {count} bytes; {TRY_LENIENT}"))
    } else {
        Fault::Mismatch(format!("the reply was cut short after {count} bytes"))
    }
}

/// What the input starts with. A `length` is that of the whole frame.
#[derive(Debug, PartialEq)]
pub enum Scan {
    Incomplete,
    /// The reply to another request.
    Stale {
        id: u16,
        length: usize,
    },
    /// An exception, or data of the right size, from the function code on.
    Reply {
        body: Vec<u8>,
        length: usize,
    },
}

pub fn scan(input: &[u8], expected: Expected) -> Result<Scan, Fault> {
    let mismatch = |cause: String| Err(Fault::Mismatch(cause));
    let Some(header) = input.first_chunk::<HEADER_BYTES>() else { return Ok(Scan::Incomplete) };
    let number = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    if number(2) != 0 {
        return mismatch("the reply is not Modbus TCP; if this is a serial gateway, try rtu+tcp://".into());
    }
    let length = match input[HEADER_BYTES..] {
        [] | [_] => return Ok(Scan::Incomplete),
        [EXCEPTION_FLAG..=u8::MAX, ..] if expected.is_lenient => HEADER_BYTES + 2,
        [1..=4, data_bytes, ..] if expected.is_lenient => HEADER_BYTES + 2 + usize::from(data_bytes),
        [5 | 6 | 15 | 16, ..] if expected.is_lenient => HEADER_BYTES + Write::REPLY_BYTES,
        _ => LENGTH_END + usize::from(number(4)),
    };
    if !(HEADER_BYTES + 2..=MAX_FRAME_BYTES).contains(&length) {
        return mismatch(format!("the reply gives its length as {}; {TRY_LENIENT}", number(4)));
    }
    let Some(body) = input.get(HEADER_BYTES..length) else { return Ok(Scan::Incomplete) };
    if number(0) != expected.id {
        return Ok(Scan::Stale { id: number(0), length });
    }
    let unit = header[LENGTH_END];
    if unit != expected.unit && !expected.is_lenient {
        return mismatch(format!("the reply is from unit {unit}; {TRY_LENIENT}"));
    }
    let function = body[0] & !EXCEPTION_FLAG;
    if function != expected.operation.function() {
        return mismatch(format!("the reply is to function {function}"));
    }
    if body[0] != function {
        return Ok(Scan::Reply { body: body[..2].into(), length });
    }
    let Operation::Read(block) = expected.operation else {
        expected.operation.check_confirmation(body)?;
        return Ok(Scan::Reply { body: body.into(), length });
    };
    let data_bytes = usize::from(body[1]);
    if data_bytes != block.reply_bytes() {
        return Err(Fault::wrong_length(data_bytes, block.reply_bytes()));
    }
    if data_bytes != body.len() - 2 {
        return mismatch(format!("the reply's length and its byte count disagree; {TRY_LENIENT}"));
    }
    Ok(Scan::Reply { body: body.into(), length })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::modbus::request::Block;

    const READ: Operation = Operation::Read(Block::new(Table::Input, 0, 1));
    const STRICT: Expected = Expected { id: 7, unit: 1, operation: READ, is_lenient: false };
    const LENIENT: Expected = Expected { is_lenient: true, ..STRICT };
    const REPLY: [u8; 11] = [0, 7, 0, 0, 0, 5, 1, 4, 2, 0x12, 0x34];

    fn whole() -> Result<Scan, Fault> {
        Ok(Scan::Reply { body: vec![4, 2, 0x12, 0x34], length: 11 })
    }

    #[test]
    fn a_reply_is_taken_only_whole_and_with_its_own_id() {
        for expected in [STRICT, LENIENT] {
            for cut in 0..REPLY.len() {
                assert_eq!(scan(&REPLY[..cut], expected), Ok(Scan::Incomplete));
            }
            assert_eq!(scan(&REPLY, expected), whole());
            assert_eq!(scan(&REPLY, Expected { id: 8, ..expected }), Ok(Scan::Stale { id: 7, length: 11 }));
        }
    }

    #[test]
    fn only_a_lenient_bus_overlooks_the_length_and_the_unit() {
        for (at, byte) in [(5, 0), (5, 4), (5, 6), (4, 9), (6, 255)] {
            let mut odd = REPLY;
            odd[at] = byte;
            assert_eq!(scan(&odd, LENIENT), whole());
            assert!(matches!(scan(&odd, STRICT), Ok(Scan::Incomplete) | Err(Fault::Mismatch(_))));
        }
    }
}
