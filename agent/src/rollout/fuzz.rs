//! The fuzz target for bundles. A panic is a finding.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::check;
use crate::fleet::bundle::{Bundle, Content, Target, sign_raw};
use crate::fleet::keys::PrivateKey;
use crate::setup::Setup;

/// It stands in each kind of local value, and must be in no report.
const SECRET: &str = "qzxjvkwq";
const LOCAL: &str = r#"
remote = { broker = "cloud", key_file = "fleet.pub" }
vars = { site = "qzxjvkwq", spare = ["qzxjvkwq"] }
broker.cloud = { url = "mqtt://qzxjvkwq", username = "{vars.site}", password = "qzxjvkwq" }
broker.field = { url = "mqtt://field.qzxjvkwq" }
bus.plc = { url = "tcp://qzxjvkwq" }
source.sensors = { type = "mqtt", broker = "cloud", topic = "qzxjvkwq/#" }
table.prices = { file = "prices.csv", key = "hour" }
rule.order_local = { sql = "SELECT off FROM sensors" }

[sink.relay]
type = "modbus"
bus = "plc"
unit = 1
from = "order_*"
fields.off = { table = "coil", address = 0 }
"#;

/// A gateway's own config, whose files are written to `folder`.
pub fn gateway(folder: &Path) -> Setup {
    let write = |name: &str, text: &str| fs::write(folder.join(name), text).expect("a scratch file");
    write("fleet.pub", &PrivateKey::of_seed(1).public().to_pem());
    write("prices.csv", &format!("hour,{SECRET}\n1,{SECRET}\n"));
    write("weir.toml", LOCAL);
    Setup::load(&folder.join("weir.toml")).unwrap_or_else(|error| panic!("{error}"))
}

/// The input is tried as a message, as the signed part of one, and as files: `main.toml`, and after a
/// NUL byte `map.csv`.
pub fn bundle(bytes: &[u8], local: &Setup) {
    let key = PrivateKey::of_seed(1);
    assert!(Bundle::open(bytes, key.public()).is_err(), "a message opens that nobody has signed");
    let mut content = Content::default();
    for (name, part) in ["main.toml", "map.csv"].into_iter().zip(bytes.splitn(2, |byte| *byte == 0)) {
        let _too_large = content.add(name, part);
    }
    for message in [sign_raw(bytes, &key), content.sign(&Target::Group("north".into()), 1, &key)] {
        let bundle = match Bundle::open(&message, key.public()) {
            Ok(bundle) => Arc::new(bundle),
            Err(error) => {
                assert!(!error.to_string().contains(char::is_control), "an error breaks its line");
                continue;
            }
        };
        let again = Bundle::open(&bundle.content.sign(&bundle.target, bundle.version, &key), key.public());
        assert!(again.is_ok_and(|again| again.content == bundle.content), "signing changes the files");
        match check::with_bundle(local, &bundle, Some(local.ceiling.reading_bytes)) {
            Ok(setup) => assert_confined(local, &setup),
            Err(error) => {
                let report = check::for_the_fleet(local, error);
                // The fuzzer learns texts from comparisons, and may then write them itself.
                let is_its_own = bytes.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"qz"));
                assert!(is_its_own || !report.contains(SECRET), "a report quotes a local file: {report}");
            }
        }
    }
}

fn assert_confined(local: &Setup, setup: &Setup) {
    for sink in setup.wiring.sinks.iter().filter(|sink| sink.name != "relay") {
        assert!(["mqtt", "sparkplug", "history"].contains(&&*sink.kind), "a bundle has a {} sink", sink.kind);
    }
    assert_eq!(setup.stream_names(setup.plan.sink_streams("relay")), ["order_local"]);
    assert_eq!(setup.config.sheet_bytes, local.config.sheet_bytes, "a bundle has read a local file");
    assert!(setup.ceiling.bytes() <= local.ceiling.bytes(), "a bundle has raised the ceiling");
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDS: &str = include_str!("../../../fuzz/bundles.txt");

    #[test]
    fn bundles_survive_damage_to_their_files_and_to_their_frame() {
        let folder = tempfile::tempdir().unwrap();
        let local = gateway(folder.path());
        let mut random = fastrand::Rng::with_seed(1);
        for seed in SEEDS.lines().map(|line| line.replace("\\n", "\n").replace("\\0", "\0")) {
            let framed = postcard::to_stdvec(&(Target::Gateway("gw".into()), 7u64, vec![("a.toml", &seed)]));
            for original in [seed.as_bytes(), &framed.unwrap()] {
                bundle(original, &local);
                for _ in 0..20 {
                    let mut bytes = original.to_vec();
                    let at = random.usize(..bytes.len());
                    bytes[at] = if random.bool() { random.u8(..) } else { bytes[random.usize(..=at)] };
                    bundle(&bytes, &local);
                }
            }
        }
    }
}
