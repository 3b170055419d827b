//! Modbus RTU, on a serial port or over TCP.
//!
//! tokio-modbus's RTU client reports a bad CRC, an echo and a cut frame all as a timeout, and takes
//! a late reply for the next one. So the frames are handled here.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_serial::{SerialStream, StopBits};

use super::Fault;
use super::client::{Ask, trace};
use super::config::{Bus, Parity, SerialPort};
use super::ledger::Ledger;
use super::request::{Block, Operation, Write};
use crate::link::net;

const CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_MODBUS);
/// The standard's floor for the silence between frames, rounded up to the timer's step.
const SHORTEST_GAP: Duration = Duration::from_millis(2);
/// More than this without a silence is no late reply, but another master or noise.
const MAX_STRAY_BYTES: usize = 2048;

/// The unit and the CRC.
const FRAMING_BYTES: usize = 3;

trait Transport: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

pub struct Line {
    transport: Box<dyn Transport>,
    input: Vec<u8>,
}

impl Line {
    pub fn over_tcp(stream: TcpStream) -> Line {
        Line { transport: Box::new(stream), input: Vec::new() }
    }

    pub fn open(serial: &SerialPort) -> Result<Line, String> {
        let settings = tokio_serial::new(serial.path.to_string_lossy(), serial.baud)
            .stop_bits(if serial.stop_bits == 2 { StopBits::Two } else { StopBits::One })
            .parity(match serial.parity {
                Parity::None => tokio_serial::Parity::None,
                Parity::Even => tokio_serial::Parity::Even,
                Parity::Odd => tokio_serial::Parity::Odd,
            });
        let stream = SerialStream::open(&settings).map_err(|error| explain_opening(&serial.path, &error))?;
        Ok(Line { transport: Box::new(stream), input: Vec::new() })
    }

    /// The words that were read, or none for a write.
    pub async fn ask(&mut self, bus: &Bus, ledger: &mut Ledger, ask: Ask) -> Result<Vec<u16>, Fault> {
        self.drain(bus, ledger, bus.port.wire_time(4).max(SHORTEST_GAP)).await?;
        ask.check_deadline()?;
        if let Operation::Read(block) = ask.operation {
            return self.read(bus, ledger, ask, block).await;
        }
        // A write's reply names its request, so the ledger need not know of it.
        let outcome = self.exchange(bus, ledger, ask).await;
        if outcome.as_ref().is_err_and(|fault| !fault.is_last_word() && !matches!(fault, Fault::Port(_))) {
            let _late = self.drain(bus, ledger, bus.quiet).await;
        }
        outcome
    }

    async fn read(
        &mut self,
        bus: &Bus,
        ledger: &mut Ledger,
        ask: Ask,
        block: Block,
    ) -> Result<Vec<u16>, Fault> {
        let Ask { unit, operation, patience, .. } = ask;
        ledger.asking(unit, block);
        let asked_at = Instant::now();
        let fault = match self.exchange(bus, ledger, ask).await {
            Err(fault) if !fault.is_last_word() => fault,
            reply if ledger.answered(unit, asked_at, patience) => return reply,
            _ => return Err(Fault::Doubtful),
        };
        // What failed its CRC but starts like the reply was the reply. Noise leaves it still to come.
        let start = [unit, block.table.function(), block.reply_bytes() as u8];
        let mut is_settled = fault == Fault::Crc && self.input.starts_with(&start);
        if !matches!(fault, Fault::Port(_)) {
            let seen = std::mem::take(&mut self.input);
            let late = [seen, self.drain(bus, ledger, bus.quiet).await.unwrap_or_default()].concat();
            is_settled |= (0..late.len()).any(|start| match scan(&late[start..], unit, operation) {
                Scan::Reply(reply) => reply.err().is_none_or(|fault| fault.is_last_word()),
                _ => false,
            });
        }
        if !is_settled {
            ledger.unanswered(unit, asked_at);
        }
        Err(fault)
    }

    async fn exchange(&mut self, bus: &Bus, ledger: &mut Ledger, ask: Ask) -> Result<Vec<u16>, Fault> {
        let Ask { unit, operation, patience, .. } = ask;
        let request = request(unit, operation);
        trace(bus, '>', &request);
        let both_frames = request.len() + FRAMING_BYTES + operation.reply_length();
        let deadline = Instant::now() + patience + bus.port.wire_time(both_frames as u32);
        let written = timeout_at(deadline, self.transport.write_all(&request)).await;
        written.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|error| broken(bus, &error))?;
        let mut awaits_echo = bus.echo;
        // An adapter delivers a frame in pieces, so its end is known by its length, not by a silence.
        while let Ok(received) = timeout_at(deadline, self.receive(bus)).await {
            received?;
            if awaits_echo && self.input.starts_with(&request) {
                self.input.drain(..request.len());
                awaits_echo = false;
            }
            match self.take_reply(ledger, unit, operation) {
                // It may yet turn out to be an echo.
                Some(Err(Fault::Crc)) if request.starts_with(&self.input) => {}
                Some(Err(Fault::Crc)) if self.input.starts_with(&request) => return Err(echo_fault()),
                Some(outcome) => return outcome,
                None => {}
            }
        }
        Err(match self.input.len() {
            0 => Fault::Timeout(patience),
            _ if self.input.starts_with(&request) => echo_fault(),
            count => Fault::Mismatch(format!("the reply was cut short after {count} bytes")),
        })
    }

    fn take_reply(
        &mut self,
        ledger: &mut Ledger,
        unit: u8,
        operation: Operation,
    ) -> Option<Result<Vec<u16>, Fault>> {
        loop {
            let noise = self.input.iter().take_while(|byte| is_line_noise(byte) && **byte != unit).count();
            self.input.drain(..noise);
            match scan(&self.input, unit, operation) {
                Scan::Incomplete => return None,
                Scan::Bad(fault) => return Some(Err(fault)),
                // Another unit's late reply must not cost this one its poll.
                Scan::Foreign(length) => {
                    self.input.drain(..length);
                    ledger.strays += 1;
                }
                Scan::Reply(reply) => {
                    let is_alone = match &self.input[frame_length(&self.input)..] {
                        [glitch] => *glitch != unit,
                        rest => rest.iter().all(is_line_noise),
                    };
                    self.input.clear();
                    return Some(if is_alone {
                        reply
                    } else {
                        Err(Fault::Mismatch("more than one reply came".into()))
                    });
                }
            }
        }
    }

    async fn receive(&mut self, bus: &Bus) -> Result<(), Fault> {
        let mut piece = [0; 260];
        let count = match self.transport.read(&mut piece).await {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            read => read,
        };
        let piece = &piece[..count.map_err(|error| broken(bus, &error))?];
        trace(bus, '<', piece);
        self.input.extend_from_slice(piece);
        Ok(())
    }

    /// Takes input until the line has been silent for `silence`, or for `quiet` once any has come.
    async fn drain(
        &mut self,
        bus: &Bus,
        ledger: &mut Ledger,
        mut silence: Duration,
    ) -> Result<Vec<u8>, Fault> {
        self.input.clear();
        let give_up = Instant::now() + 10 * bus.quiet.max(bus.timeout);
        while let Ok(received) = timeout(silence, self.receive(bus)).await {
            received?;
            if !self.input.iter().all(is_line_noise) {
                silence = silence.max(bus.quiet);
            }
            if self.input.len() > MAX_STRAY_BYTES || Instant::now() > give_up {
                return Err(Fault::Mismatch(
                    "the line is never silent: is there another master, or noise?".into(),
                ));
            }
        }
        ledger.strays += u64::from(!self.input.iter().all(is_line_noise));
        Ok(std::mem::take(&mut self.input))
    }
}

/// What a line without bias resistors shows as a driver lets go of it.
fn is_line_noise(byte: &u8) -> bool {
    matches!(byte, 0x00 | 0xFF)
}

fn echo_fault() -> Fault {
    Fault::Mismatch("the adapter echoes our request: set echo = true on the bus".into())
}

fn broken(bus: &Bus, error: &io::Error) -> Fault {
    Fault::Port(format!("lost {}: {}", bus.port, net::explain(error)))
}

fn explain_opening(path: &Path, error: &tokio_serial::Error) -> String {
    let hint = match error.kind() {
        tokio_serial::ErrorKind::Io(io::ErrorKind::PermissionDenied) => {
            "; weir's user needs the port's group, usually dialout"
        }
        _ if !path.exists() => "; is the adapter plugged in? A name in /dev/serial/by-id/ stays the same",
        tokio_serial::ErrorKind::NoDevice => "; does another program hold it?",
        _ => "",
    };
    format!("cannot open {}: {error}{hint}", path.display())
}

fn request(unit: u8, operation: Operation) -> Vec<u8> {
    let body = [vec![unit], operation.body()].concat();
    [&body[..], &CRC.checksum(&body).to_le_bytes()].concat()
}

#[derive(Debug, PartialEq)]
pub enum Scan {
    Incomplete,
    /// A sound frame of this length from another unit.
    Foreign(usize),
    /// Values or an exception.
    Reply(Result<Vec<u16>, Fault>),
    Bad(Fault),
}

/// The length of the reply that starts `input`, or the least that it can be.
fn frame_length(input: &[u8]) -> usize {
    match input {
        [_, 1..=4, data_bytes, ..] => 5 + usize::from(*data_bytes),
        [_, 5 | 6 | 15 | 16, ..] => FRAMING_BYTES + Write::REPLY_BYTES,
        _ => 5,
    }
}

pub fn scan(input: &[u8], unit: u8, operation: Operation) -> Scan {
    let Some((body, crc)) = input.get(..frame_length(input)).and_then(<[u8]>::split_last_chunk) else {
        return Scan::Incomplete;
    };
    let function = operation.function();
    match *body {
        _ if CRC.checksum(body).to_le_bytes() != *crc => Scan::Bad(Fault::Crc),
        [from, ..] if from != unit => Scan::Foreign(body.len() + 2),
        [_, code, exception] if code == function | 0x80 => Scan::Reply(Err(Fault::Exception(exception))),
        [_, code, ..] if code != function => {
            Scan::Bad(Fault::Mismatch(format!("the reply is to function {}", code & 0x7F)))
        }
        _ => match operation {
            Operation::Read(block) if body.len() - 3 == block.reply_bytes() => {
                Scan::Reply(Ok(unpack(block, &body[3..])))
            }
            Operation::Read(block) => Scan::Bad(Fault::wrong_length(body.len() - 3, block.reply_bytes())),
            Operation::Write(_) => match operation.check_confirmation(&body[1..]) {
                Ok(()) => Scan::Reply(Ok(Vec::new())),
                Err(fault) => Scan::Bad(fault),
            },
        },
    }
}

/// The words in the data of a reply whose length has been checked.
fn unpack(block: Block, data: &[u8]) -> Vec<u16> {
    if block.table.holds_bits() {
        (0..usize::from(block.count)).map(|bit| u16::from(data[bit / 8] >> (bit % 8) & 1)).collect()
    } else {
        data.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::modbus::field::Table;
    use crate::connectors::modbus::request::WriteFunction;

    const READ: Operation = Operation::Read(Block::new(Table::Input, 0, 2));
    const REPLY: [u8; 9] = [0x01, 0x04, 0x04, 0x43, 0x66, 0x19, 0x9A, 0x85, 0xE4];

    #[test]
    fn frames_match_those_of_a_meter() {
        assert_eq!(request(1, READ), [0x01, 0x04, 0x00, 0x00, 0x00, 0x02, 0x71, 0xCB]);
        assert_eq!(scan(&REPLY, 1, READ), Scan::Reply(Ok(vec![0x4366, 0x199A])));
        assert_eq!(scan(&REPLY, 2, READ), Scan::Foreign(9));
        let shorter = Operation::Read(Block::new(Table::Input, 0, 1));
        assert_eq!(scan(&REPLY, 1, shorter), Scan::Bad(Fault::wrong_length(4, 2)));
    }

    #[test]
    fn only_its_own_reply_confirms_a_write() {
        let write = |word| Operation::Write(Write::new(WriteFunction::Register, 1, &[word]));
        let frame = [0x11, 0x06, 0x00, 0x01, 0x00, 0x03, 0x9A, 0x9B];
        assert_eq!(request(0x11, write(3)), frame);
        assert_eq!(scan(&frame, 0x11, write(3)), Scan::Reply(Ok(Vec::new())));
        assert!(matches!(scan(&frame, 0x11, write(4)), Scan::Bad(Fault::Mismatch(_))));
    }

    #[test]
    fn no_cut_or_damaged_frame_gives_values() {
        for at in 0..REPLY.len() {
            assert_eq!(scan(&REPLY[..at], 1, READ), Scan::Incomplete);
            for bit in 0..8 {
                let mut damaged = REPLY;
                damaged[at] ^= 1 << bit;
                assert!(matches!(scan(&damaged, 1, READ), Scan::Incomplete | Scan::Bad(Fault::Crc)));
            }
        }
    }

    #[test]
    fn a_forbidden_port_is_named_with_its_mend() {
        let error = io::Error::new(io::ErrorKind::PermissionDenied, "Permission denied").into();
        assert_eq!(
            explain_opening(Path::new("/dev/ttyUSB0"), &error),
            "cannot open /dev/ttyUSB0: Permission denied; weir's user needs the port's group, usually dialout"
        );
    }
}
