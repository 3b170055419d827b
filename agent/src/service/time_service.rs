//! Whether a time service runs that has not yet set the clock.
//!
//! The kernel knows whether any service has synchronised it. On a host with no such service it says no
//! for ever, so its answer counts only where one runs. The unit's `ProtectClock=` forbids the system call
//! that would ask, so the question goes through `timedatectl`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::Duration;

/// systemd-timesyncd has this directory while it runs, and makes `synchronized` in it.
const TIMESYNCD: &str = "/run/systemd/timesync";
/// Each of these exists while a service runs, which `timedatectl` may not know of.
const SIGNS_OF_A_SERVICE: [&str; 7] = [
    "/run/systemd/units/invocation:chrony.service",
    "/run/systemd/units/invocation:chronyd.service",
    "/run/systemd/units/invocation:ntp.service",
    "/run/systemd/units/invocation:ntpd.service",
    "/run/systemd/units/invocation:ntpd-rs.service",
    "/run/systemd/units/invocation:ntpsec.service",
    "/run/systemd/units/invocation:openntpd.service",
];
const FIRST_ANSWER: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    NoService,
    Waiting,
    Synchronised,
}

/// Asks on a thread of its own, since an answer can take seconds, until the clock is synchronised.
pub struct TimeService {
    latest: Answer,
    answers: Receiver<Answer>,
    prompts: Sender<()>,
}

impl TimeService {
    pub fn watch() -> TimeService {
        let (answer, answers) = mpsc::channel();
        let (prompts, prompted) = mpsc::channel();
        if Path::new("/run/systemd/system").exists() || Path::new(TIMESYNCD).exists() {
            // Without the thread there are no answers, as on a host with no service.
            let _ = std::thread::Builder::new()
                .name("time".into())
                .spawn(move || keep_asking(&answer, &prompted));
        } else {
            drop(answer);
        }
        let latest = answers.recv_timeout(FIRST_ANSWER).unwrap_or(Answer::NoService);
        TimeService { latest, answers, prompts }
    }

    /// Has it ask at once, as after a step of the clock.
    pub fn prompt(&self) {
        // The thread ends once the clock is synchronised.
        let _ = self.prompts.send(());
    }

    pub fn is_awaited(&mut self) -> bool {
        loop {
            match self.answers.try_recv() {
                Ok(answer) => self.latest = answer,
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => {
                    return self.latest == Answer::Waiting;
                }
            }
        }
    }
}

fn keep_asking(answers: &Sender<Answer>, prompts: &Receiver<()>) {
    let mut pause = Duration::from_secs(1);
    loop {
        let answer = ask();
        if answers.send(answer).is_err() || answer == Answer::Synchronised {
            return;
        }
        pause = match prompts.recv_timeout(pause) {
            Ok(()) => Duration::from_secs(1),
            Err(RecvTimeoutError::Timeout) => LONGEST_PAUSE.min(2 * pause),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // A service that starts with the system has shown itself by now.
        if pause == LONGEST_PAUSE && answer == Answer::NoService {
            return;
        }
    }
}

fn ask() -> Answer {
    let timesyncd = Path::new(TIMESYNCD);
    match timesyncd.join("synchronized").try_exists() {
        Ok(true) => return Answer::Synchronised,
        Ok(false) if timesyncd.exists() => return Answer::Waiting,
        _ => {}
    }
    let mut command = Command::new("timedatectl");
    command.args(["show", "--property=NTP", "--property=NTPSynchronized"]);
    // It must not speak for the agent to systemd.
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
    let properties = command.output().map(|output| output.stdout).unwrap_or_default();
    let has_sign = SIGNS_OF_A_SERVICE.iter().any(|path| Path::new(path).is_symlink());
    judge(&String::from_utf8_lossy(&properties), has_sign)
}

fn judge(properties: &str, has_sign_of_service: bool) -> Answer {
    let says = |line: &str| properties.lines().any(|known| known == line);
    if says("NTPSynchronized=yes") {
        Answer::Synchronised
    } else if says("NTPSynchronized=no") && (says("NTP=yes") || has_sign_of_service) {
        Answer::Waiting
    } else {
        Answer::NoService
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_is_believed_only_where_a_service_runs() {
        assert_eq!(judge("NTP=yes\nNTPSynchronized=no\n", false), Answer::Waiting);
        assert_eq!(judge("NTP=no\nNTPSynchronized=no\n", true), Answer::Waiting);
        assert_eq!(judge("NTP=no\nNTPSynchronized=no\n", false), Answer::NoService);
        assert_eq!(judge("NTP=no\nNTPSynchronized=yes\n", true), Answer::Synchronised);
        assert_eq!(judge("", true), Answer::NoService);
    }
}
