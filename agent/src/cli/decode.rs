//! `weir decode`: postcard messages back into envelopes.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use super::{Failure, note};
use crate::codecs::postcard::{self, MAGIC, Undecodable};

/// The highest `max_message` of a sink.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Files of messages, one after another, with or without line ends between them [default: standard input]
    files: Vec<PathBuf>,
    /// The same as naming FILE as an argument
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
}

pub fn run(Args { mut files, input }: Args) -> Result<(), Failure> {
    files.extend(input);
    if files.is_empty() {
        files.push("-".into());
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let mut damaged = 0;
    for path in files {
        damaged += if path.as_os_str() == "-" {
            decode("standard input", &mut io::stdin(), &mut out)?
        } else {
            let name = path.display().to_string();
            decode(&name, &mut File::open(path).map_err(|error| unreadable(&name, &error))?, &mut out)?
        };
    }
    match damaged {
        0 => Ok(()),
        _ => Err(Failure::Other("some of the input could not be decoded".into())),
    }
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::Other(format!("cannot read {name}: {error}"))
}

/// Gives the number of damaged stretches. After each, it goes on with the next whole message.
fn decode(name: &str, input: &mut dyn Read, out: &mut impl Write) -> Result<u64, Failure> {
    let mut buffer = Vec::new();
    let mut piece = vec![0; READ_BYTES];
    let mut offset = 0;
    let mut damaged = 0;
    // Whether it is inside a damaged stretch, looking for the next message.
    let mut is_lost = false;
    loop {
        let count = input.read(&mut piece).map_err(|error| unreadable(name, &error))?;
        buffer.extend_from_slice(&piece[..count]);
        let mut rest = buffer.trim_ascii_start();
        while !rest.is_empty() {
            // A first pass, so that no row of a damaged message is printed.
            let length = match postcard::read(rest, |_, _| {}) {
                Ok(length) => {
                    is_lost = false;
                    print(&rest[..length], out).map_err(Failure::writing)?;
                    length
                }
                Err(Undecodable::CutShort) if count > 0 && rest.len() < MAX_MESSAGE_BYTES => break,
                Err(fault) => {
                    if !std::mem::replace(&mut is_lost, true) {
                        damaged += 1;
                        let at = offset + (buffer.len() - rest.len()) as u64;
                        note(format_args!("warning: {name}, byte {at}: {}", explain(&fault, rest)));
                    }
                    1 + memchr::memchr(MAGIC[0], &rest[1..]).unwrap_or(rest.len() - 1)
                }
            };
            rest = rest[length..].trim_ascii_start();
        }
        out.flush().map_err(Failure::writing)?;
        if count == 0 {
            return Ok(damaged);
        }
        let used = buffer.len() - rest.len();
        offset += used as u64;
        buffer.drain(..used);
    }
}

fn explain(fault: &Undecodable, bytes: &[u8]) -> &'static str {
    match fault {
        Undecodable::CutShort => "the message is cut short",
        Undecodable::Damaged if bytes.starts_with(MAGIC) => "the message is damaged",
        Undecodable::Damaged => "this is no postcard message, or one from a newer weir",
    }
}

fn print(message: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut line = Vec::new();
    let mut outcome = Ok(());
    let _checked = postcard::read(message, |origin, record| {
        line.clear();
        origin.write(record, &mut line);
        line.push(b'\n');
        if outcome.is_ok() {
            outcome = out.write_all(&line);
        }
    });
    outcome
}
