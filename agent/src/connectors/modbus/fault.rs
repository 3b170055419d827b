//! Why a request failed, in a field engineer's words.

use std::fmt;
use std::time::Duration;

use weir_engine::units::format_duration;

use super::config::Port;

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// The port or the connection cannot be opened, or broke.
    Port(String),
    Timeout(Duration),
    Crc,
    /// Something arrived, but not the reply to this request.
    Mismatch(String),
    Exception(u8),
    /// A sound reply, but perhaps the late one to an earlier request.
    Doubtful,
    /// A write was not sent, since it expired while the line was made ready.
    Overdue,
}

impl Fault {
    pub fn wrong_length(got_bytes: usize, wanted_bytes: usize) -> Fault {
        Fault::Mismatch(format!("the reply has {got_bytes} bytes of data, not {wanted_bytes}"))
    }

    pub fn counter(&self) -> &'static str {
        match self {
            Fault::Port(_) => "port_errors",
            Fault::Timeout(_) | Fault::Overdue => "timeouts",
            Fault::Crc => "crc_errors",
            Fault::Mismatch(_) => "bad_replies",
            Fault::Exception(_) => "exceptions",
            Fault::Doubtful => "doubtful_replies",
        }
    }

    /// What to check, to go after the fault's own words.
    pub fn hint(&self, port: &Port) -> &'static str {
        match (self, port) {
            (Fault::Timeout(_), Port::Tcp(_)) => {
                "; is the unit id right, or does another client hold the device?"
            }
            (Fault::Timeout(_), _) => "; check its power, unit id, wiring, baud rate and parity",
            _ => "",
        }
    }

    /// Nothing more will come for this request. Exception 5 promises a reply later, and one may still
    /// follow a gateway's 10 or 11.
    pub fn is_last_word(&self) -> bool {
        self.is_refusal() && *self != Fault::Exception(5)
    }

    /// The unit said no, and not just for now, as a busy one does.
    pub fn is_final_refusal(&self) -> bool {
        self.is_refusal() && !matches!(self, Fault::Exception(5 | 6))
    }

    /// The unit is there and said no, so it may still answer other requests. Exceptions 10 and 11
    /// come from a gateway that could not reach it.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Fault::Exception(code) if !matches!(code, 10 | 11))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Fault::Port(cause) | Fault::Mismatch(cause) => f.write_str(cause),
            Fault::Timeout(waited) => write!(f, "timeout: no reply in {}", format_duration(*waited)),
            Fault::Crc => f.write_str("CRC error: check the baud rate, parity, wiring and termination"),
            Fault::Doubtful => f.write_str("it answers again; waiting for any late replies to pass"),
            Fault::Overdue => f.write_str("it expired before the line was free"),
            Fault::Exception(code) => {
                let meaning = match code {
                    1 => "illegal function",
                    2 => "illegal data address",
                    3 => "illegal data value",
                    4 => "device failure",
                    5 | 6 => "device busy",
                    8 => "memory parity error",
                    10 => "the gateway has no path to the unit",
                    11 => "the unit does not answer the gateway",
                    _ => "specific to the device",
                };
                write!(f, "exception {code} ({meaning})")
            }
        }
    }
}
